"""`lobes code`, and `lobes run` and `lobes chat` on a subscription."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import Terminal
from support.repls import results, said, write

from lobes import Agent, APIError
from lobes.cli.subscription import subscribed
from lobes.testing import Call, Simulator

pytestmark = pytest.mark.slow
TOKEN = "sk-ant-oat01-made-up"
TOOLS = """
import lobes

@lobes.tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"
"""


def lobes(*args, typed="", before=""):
    command = [sys.executable, "-c", f"{before}\nfrom lobes.cli.main import main; main()", *map(str, args)]
    return subprocess.run(command, input=typed, capture_output=True, text=True)


def test_code_asks_and_then_acts_on_the_same_episode(claude, repo, tmp_path):
    schema, episode = write(tmp_path / "schema.json", {"type": "array"}), tmp_path / "episode.json"
    claude.reply(["rename it"])
    asked = lobes("code", "ask", "Plan", "--cwd", repo, "--schema", schema, "--episode", episode, "--brief", "Be terse")
    assert json.loads(asked.stdout) == ["rename it"], asked.stderr
    claude.call("Write", file_path="new\x1b[2J.py", content="x")
    claude.reply("Done.")
    acted = lobes("code", "act", "Do it", "--cwd", repo, "--episode", episode)
    assert (acted.returncode, acted.stdout) == (0, "Done.\n")
    assert "→ Write" in acted.stderr
    assert acted.stderr.endswith("changed: 'new\\x1b[2J.py'\n")
    assert "rename it" in said(claude.requests[-1])
    assert "Be terse" in claude.requests[-1].system


def test_a_failed_act_still_lists_what_it_changed(claude, repo):
    claude.call("Write", file_path="half.txt", content="x")
    claude.fail(403)
    acted = lobes("code", "act", "Do it", "--cwd", repo)
    assert (acted.returncode, acted.stdout, "changed: half.txt\n" in acted.stderr) == (1, "", True)


def test_without_the_extra_the_install_command_is_given(claude, repo):
    hidden = "import sys; sys.modules['claude_agent_sdk'] = None"
    asked = lobes("code", "ask", "Hi", "--cwd", repo, before=hidden)
    assert (asked.returncode, 'pip install ".[code]"' in asked.stderr) == (2, True)
    toured = lobes("demo", before=f"{hidden}; import lobes.cli.demo as demo; demo.STEPS = ['repl']")
    assert (toured.returncode, "Skipped" in toured.stdout, 'pip install ".[code]"' in toured.stdout) == (0, True, True)


@pytest.fixture
def subscription(monkeypatch):
    write(Path(os.environ["LOBES_HOME"]) / "config.json", {"setup_token": TOKEN}).chmod(0o600)
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        yield simulator
    assert not simulator.problems
    assert {(it.headers.get("x-api-key"), it.headers["authorization"]) for it in simulator.requests} == {
        (None, f"Bearer {TOKEN}")
    }


def test_an_agents_file_runs_on_a_subscription(subscription, tmp_path):
    write(tmp_path / "shop.py", TOOLS)
    file = write(
        tmp_path / "blair.md", "---\nname: blair\nmemory: true\ntools: [shop:refund]\n---\nYou love refunds.\n"
    )
    subscription.reply([Call("remember", fact="Likes mangoes"), Call("refund", cents=5), Call("refund", cents=6)])
    subscription.reply("Refunded.")
    subscription.reply("You are welcome.")
    chat = lobes("chat", file, "--session", "s", typed="Refund me\ny\ntoo much\nThanks\n")
    assert chat.stdout == "Refunded.\nYou are welcome.\n", chat.stderr
    first, _, last = subscription.requests
    assert "You love refunds." in first.system
    assert sorted(first.tools) == ["forget", "recall", "refund", "remember"]
    saved, approved, denied = results(last)
    assert (saved[1], approved, denied) == (False, ("refunded 5", False), ("A person denied this call: too much", True))

    subscription.reply(["mangoes"])
    run = lobes("run", file, "What do I like?", "--schema", write(tmp_path / "schema.json", {"type": "array"}))
    assert json.loads(run.stdout) == ["mangoes"], run.stderr
    assert "Likes mangoes" in said(subscription.requests[-1])
    assert "Refund me" not in said(subscription.requests[-1])
    assert "subscription" in run.stderr


async def test_a_failed_turn_resumes_on_a_subscription_without_repeating_its_calls(subscription, tmp_path):
    paid = []

    def pay() -> str:
        paid.append(1)
        return "paid"

    runner = subscribed(Agent(tools=[pay], store=tmp_path / "app.db"), TOKEN)
    subscription.call(pay)
    subscription.fail(402)
    with pytest.raises(APIError):
        async with runner.stream("Pay", session="s") as stream:
            await stream.result()
    subscription.reply("Paid.")
    async with runner.resume_stream("s") as stream:
        result = await stream.result()
    assert (result.output, result.session, paid) == ("Paid.", "s", [1])
    assert results(subscription.requests[-1]) == [("paid", False)]


def test_a_call_parks_on_a_subscription_and_approving_it_continues_the_turn(subscription, tmp_path):
    write(tmp_path / "shop.py", TOOLS)
    file = write(tmp_path / "blair.md", "---\ntools: [shop:refund]\n---\n")
    subscription.reply([Call("refund", cents=5), Call("refund", cents=6)])
    subscription.reply("Refunded.")
    run = lobes("run", file, "Refund me", "--session", "s", "--json")
    assert run.returncode == 3, run.stderr
    five, six = (call["id"] for call in json.loads(run.stdout)["pending"])
    assert lobes("approve", "s", five).returncode == 3
    done = lobes("deny", "s", six, "--json")
    assert (json.loads(done.stdout)["output"], subscription.count) == ("Refunded.", 2), done.stderr
    assert results(subscription.requests[-1]) == [("refunded 5", False), ("A person denied this call.", True)]
    assert json.loads(lobes("sessions", "show", "s", "--json").stdout)["cost"]["total"] is not None


def test_run_on_a_subscription_asks_a_person_at_the_keyboard(subscription, tmp_path):
    write(tmp_path / "shop.py", TOOLS)
    file = write(tmp_path / "blair.md", "---\ntools: [shop:refund]\n---\n")
    subscription.call("refund", cents=5)
    subscription.reply("Refunded.")
    with Terminal("run", file, "Refund me") as terminal:
        terminal.type("y\n", after="why not")
        assert terminal.exit_code() == 0
    assert results(subscription.requests[-1]) == [("refunded 5", False)]
