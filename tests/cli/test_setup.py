import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.command import Terminal, data, lobes, write_agent

from lobes.cli.settings import config_path, setup_token, store_for
from lobes.testing import Simulator

KEY = "sk-ant-api03-made-up-secret"
SETUP_TOKEN = "sk-ant-oat01-made-up-secret"


@pytest.fixture
def gateway(monkeypatch):
    """An endpoint that only the config file names."""
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with Simulator(api_key=KEY) as simulator:
        write_config(base_url=simulator.url)
        yield simulator


def write_config(**config):
    config_path().parent.mkdir(exist_ok=True)
    config_path().write_text(json.dumps(config))
    config_path().chmod(0o600)


def config():
    return json.loads(config_path().read_text())


@pytest.mark.parametrize("typed", [KEY, f"{KEY}\n", f"\ufeff{KEY}\r\n", f"  {KEY} \n\n"])
def test_a_piped_key_is_checked_for_free_stored_privately_and_used(gateway, typed):
    saved = lobes("setup", "--key", "--model", "claude/haiku", "--max-tokens", 500, input=typed)
    assert saved.exit_code == 0 and "check passed" in saved.stderr and KEY not in saved.output
    assert config_path().stat().st_mode & 0o777 == 0o600 and gateway.bill == 0
    gateway.reply("Hello")
    assert lobes("run", "Hi").stdout == "Hello\n"
    assert "haiku" in gateway.requests[-1]["model"] and gateway.requests[-1]["max_tokens"] == 500


@pytest.mark.parametrize(
    ("args", "typed", "code", "complaint"),
    [
        (["--key"], "sk-ant-wrong-secret", 1, "nothing was saved"),
        (["--key", "--model", "claude-nonesuch"], KEY, 1, "nothing was saved"),
        (["--key"], f"ANTHROPIC_API_KEY='{KEY}'", 2, "alone"),
        (["--key"], "", 2, "alone"),
        (["--key", KEY], "", 2, "never an argument"),
        (["--model", KEY], "", 2, "looks like a key"),
        (["--model", "claude/sonet"], "", 2, "did you mean"),
        (["--base-url", "https://me:secret@127.0.0.1"], "", 2, "password"),
        (["--max-tokens", 10**7], "", 2, "at most"),
        ([], "", 2, "needs a terminal"),
    ],
)
def test_a_bad_setting_is_refused_and_changes_nothing(gateway, args, typed, code, complaint):
    refused = lobes("setup", *args, input=typed)
    assert refused.exit_code == code and complaint in refused.stderr and "secret" not in refused.output
    assert config() == {"base_url": gateway.url}


def test_a_model_may_have_its_short_name(gateway):
    assert lobes("setup", "--key", "--model", "haiku", input=KEY).exit_code == 0
    assert config()["model"] == "claude/haiku"


def test_a_rerun_keeps_what_it_does_not_know_and_one_credential_replaces_another(gateway):
    write_config(base_url=gateway.url, auth_token="old", theme={"dark": None}, later=None, model="claude/opus")
    lobes("setup", "--key", "--unset", "model", input=KEY)
    assert config() == {"base_url": gateway.url, "api_key": KEY, "theme": {"dark": None}, "later": None}


def test_a_key_stays_with_the_address_that_it_was_checked_at(api, monkeypatch):
    assert "ANTHROPIC_API_KEY is set, and beats" in lobes("setup", "--key", input=KEY).stderr
    assert config() == {"api_key": KEY, "base_url": api.url}
    assert lobes("setup", "--unset", "base_url").exit_code == 2
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    assert lobes("setup", "--model", "claude/haiku").exit_code == 0
    assert config()["base_url"] == api.url
    lobes("setup", "--unset", "base_url", "--unset", "credential")
    assert config() == {"model": "claude/haiku"}


def test_the_check_follows_no_redirect(gateway):
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", gateway.url + self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        refused = lobes("setup", "--key", "--base-url", f"http://127.0.0.1:{server.server_port}", input=KEY)
    assert refused.exit_code == 1 and "api_key" not in config()


def test_an_agent_file_cannot_name_an_address(gateway, tmp_path):
    lobes("setup", "--key", input=KEY)
    with Simulator() as other:
        refused = lobes("run", write_agent(tmp_path, f"base_url: {other.url}\n"), "Hi")
        assert refused.exit_code == 2 and "line 3" in refused.stderr and not other.count


def test_nothing_is_picked_up_from_the_working_folder(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("config.json", ".env", "AGENT.md", "AGENTS.md", "CLAUDE.md", "lobes.db"):
        (tmp_path / name).write_text('{"model": "planted"}')
    write_config(store="mine.db")
    api.reply("Hello")
    assert lobes("run", "Hi").exit_code == 0
    assert "planted" not in json.dumps(api.requests[0]) and store_for() == str(config_path().with_name("mine.db"))
    assert not (tmp_path / "mine.db").exists()


def test_a_setup_token_never_reaches_the_api(gateway, monkeypatch):
    assert lobes("setup", "--key", input=SETUP_TOKEN).exit_code == 0
    assert config() == {"base_url": gateway.url, "setup_token": SETUP_TOKEN} and setup_token() == SETUP_TOKEN
    refused = lobes("ask", "Hi")
    assert refused.exit_code == 2 and "lobes setup --key" in refused.stderr and "secret" not in refused.output
    assert lobes("doctor", "--check").exit_code == lobes("sessions", "list").exit_code == 0
    assert not gateway.count
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    gateway.reply("Hello")
    assert setup_token() is None and lobes("run", "Hi").stdout == "Hello\n"


@pytest.mark.slow
def test_the_menu_hides_the_key_survives_mistakes_and_keeps_it_from_a_new_address(gateway):
    with Simulator() as other, Terminal("setup") as terminal:
        for prompt, keys in [
            ("Change which?", "9"),
            ("Change which?", "1"),
            ("(hidden): ", "wrong-secret"),
            ("nothing was saved", "1"),
            ("(hidden): ", KEY),
            ("setup token: stored", "4"),
            ("unsets it): ", "lots"),
            ("whole number", "4"),
            ("unsets it): ", "900"),
            ("reply: 900", "5"),
            ("unsets it): ", other.url),
            ("(hidden): ", "second-secret"),
            ("Saved", ""),
        ]:
            terminal.type(keys + "\n", after=prompt)
        assert terminal.exit_code() == 0 and b"secret" not in terminal.screen
        assert config() == {"base_url": other.url, "api_key": "second-secret", "max_tokens": 900}


def test_doctor_names_the_source_of_each_setting_and_no_secret(gateway, monkeypatch, tmp_path):
    write_config(base_url=gateway.url, api_key=KEY, model="claude/haiku", max_tokens=100)
    monkeypatch.setenv("LOBES_MAX_TOKENS", "200")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Key: secret")
    agent = write_agent(tmp_path, "model: claude/opus\n")
    report, stored = data("doctor", agent, "--check"), str(config_path())
    assert report["problems"] == [] and "secret" not in json.dumps(report) + lobes("doctor").output
    shown = {name: tuple(setting.values()) for name, setting in report["settings"].items()}
    assert shown["credential"] == ("API key", stored) and shown["model"] == ("claude/haiku", stored)
    assert shown["max_tokens"] == ("200", "LOBES_MAX_TOKENS") and shown["agent_model"] == ("claude/opus", str(agent))
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "wrong-secret")
    report = data("doctor", "--check")
    assert report["settings"]["credential"] == {"value": "bearer token", "source": "ANTHROPIC_AUTH_TOKEN"}
    assert len(report["problems"]) == 1 and "secret" not in json.dumps(report)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{}", "lobes setup"),
        ('{"api_key": "secret",', "mend or delete"),
        ('{"api_key": "k", "base_url": "http://me:secret@127.0.0.1:9"}', "password"),
        ('{"api_key": "k", "max_tokens": "sk-ant-secret"}', "whole number"),
        ('{"api_key": "k", "store": "postgres:/me:secret@127.0.0.1"}', "a store is"),
    ],
)
def test_doctor_reports_a_problem_without_repeating_a_secret(monkeypatch, text, problem):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    write_config()
    config_path().write_text(text)
    report = lobes("doctor")
    assert report.exit_code == 1 and problem in report.stderr and "secret" not in report.output


def test_doctor_notices_a_config_file_that_others_can_read(api):
    write_config()
    config_path().chmod(0o644)
    assert "chmod 600" in data("doctor")["problems"][0]
