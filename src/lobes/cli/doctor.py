"""`lobes doctor`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from ..agent import DEFAULT_AGENT_MODEL, agent_names_sync
from ..agent.probing import BUDGET, ProbeReport, probe_sync
from ..core.models import DEFAULT_MODEL
from ..errors import LobesError
from ..store import Store
from ..wire.claude import DEFAULT_MAX_TOKENS, Claude
from ..wire.transport import ANTHROPIC
from . import agents, common
from .main import FAILED
from .settings import CREDENTIAL_VARIABLES, CREDENTIALS, claude_for, config_path, home, settings, setup_token, store_for
from .setup import KEY_PREFIX, check_access, shown_url

Row = tuple[str, str, str]

_KINDS = {"api_key": "API key", "auth_token": "bearer token", "setup_token": "subscription setup token"}
_NETWORK = ("ANTHROPIC_CUSTOM_HEADERS", "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


@click.command()
@click.argument("file", required=False, type=common.FILE, metavar="[AGENT.md]")
@click.option("--check", is_flag=True, help="Also try the credential and the model, with free requests.")
@click.option(
    "--probe", is_flag=True, help="Also try typed output, tools, thinking replay and caching, for under a cent."
)
@click.option("--budget", metavar="DOLLARS", help="Let --probe spend more, so that it can ask a dearer model.")
@common.json_option
def doctor(file: Path | None, check: bool, probe: bool, budget: str | None, as_json: bool) -> None:
    """Show each setting and where it came from, and what is wrong. No secret is shown."""
    if budget is not None and not probe:
        raise click.UsageError("--budget goes with --probe")
    problems: list[str] = []

    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (LobesError, OSError) as error:
            problems.append(_without_keys(str(error)))
            return None

    rows: list[Row] = [("home", str(home()), "LOBES_HOME" if os.environ.get("LOBES_HOME") else "default")]
    rows += attempt(lambda: list(_settings())) or []
    rows += attempt(lambda: [_store()]) or []
    rows += [(name.lower(), "set", it) for name in _NETWORK for it in (name, name.lower()) if os.environ.get(it)]
    if file:
        rows += attempt(lambda: list(_agent(file))) or []
    attempt(lambda: _reach(file, check))
    report: ProbeReport | None = None
    if probe and not problems:
        report = attempt(lambda: probe_sync(_claude(file), budget=BUDGET if budget is None else budget))
    attempt(_open_store)
    if sys.platform != "win32" and config_path().exists() and config_path().stat().st_mode & 0o077:
        problems.append(f"others may read or change the config file: chmod 600 {shlex.quote(str(config_path()))}")
    rows, problems = [(name, _without_keys(value), source) for name, value, source in rows], [*dict.fromkeys(problems)]
    if as_json:
        shown = {name: {"value": value, "source": source} for name, value, source in rows}
        probed = {"probe": report and report.to_json()} if probe else {}
        common.say_json({"settings": shown, **probed, "problems": problems})
    else:
        common.say_table(("setting", "value", "from"), rows)
        if report:
            _say_findings(report)
    for problem in problems:
        common.remark(f"problem: {problem}")
    if problems or (report and not report.ok):
        click.get_current_context().exit(FAILED)
    untried = not (check or probe or setup_token())
    common.remark("No problem found." + (" --check also tries the credential." if untried else ""))


def _say_findings(report: ProbeReport) -> None:
    common.say("")
    for finding in report.findings:
        common.say(f"{finding.feature:<16} {finding.status:<9} {finding.detail}")
    common.say(f"Probed {report.model}, for {report.cost}.")
    for notice in report.notices:
        common.remark(notice)


def _settings() -> Iterator[Row]:
    found = settings()
    given = [(_KINDS[name], found[name].source) for name in CREDENTIALS if name in found]
    given += [("from the SDK", name) for name in CREDENTIAL_VARIABLES if os.environ.get(name)]
    yield "credential", *(given[0] if given else ("the SDK's default profile, if any", "default"))
    defaults = {
        "base_url": ANTHROPIC,
        "model": f"{DEFAULT_MODEL}; for agents, {DEFAULT_AGENT_MODEL}",
        "max_tokens": DEFAULT_MAX_TOKENS,
    }
    for name, default in defaults.items():
        value, source = (found[name].value, found[name].source) if name in found else (default, "default")
        yield name, shown_url(value) if name == "base_url" else str(value), source


def _store() -> Row:
    found = settings().get("store")
    return ("store", Store(store_for()).name, found.source) if found else ("store", str(home() / "lobes.db"), "default")


def _agent(file: Path) -> Iterator[Row]:
    agent, model = agents.load(file, None), settings().get("model")
    source = model.source if model else "default"
    yield "agent", agent.name, str(file)
    yield (
        "agent_model",
        agent.claude.name,
        str(file) if agent.switches_model and (not model or model.is_stored) else source,
    )


def _claude(file: Path | None) -> Claude:
    return agents.load(file, None).claude if file else claude_for()


def _reach(file: Path | None, check: bool) -> None:
    claude = _claude(file)
    if not setup_token():
        claude.route.transport()
        if check:
            check_access(claude, model=True)


def _open_store() -> None:
    store = Store(store_for())
    if store.path is None or store.path.exists():
        agent_names_sync(store)


def _without_keys(text: str) -> str:
    """A key may have been put in another setting by mistake."""
    return text.partition(KEY_PREFIX)[0] + "(a key)" if KEY_PREFIX in text else text
