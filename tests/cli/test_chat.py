import getpass
import json
import os
import sys
from pathlib import Path

import pytest
from support.command import Terminal, data, done, lobes, offered

from lobes.core.cost import dollars
from lobes.testing import Call

CTRL_D = "\x04"


def test_a_chat_on_a_terminal(api, blair):
    with Terminal("chat", blair, "--session", "s") as terminal:
        api.reply("Once upon a time " + "and so on " * 500, pace=0.05)
        terminal.type("Tell a story\n", after="> ")
        terminal.interrupt(after="Once upon")  # Long before the reply ends, so it is streamed.
        terminal.expect("Stopped.")
        terminal.type("half a thought", after="> ")
        terminal.interrupt(after="thought")

        api.call("refund", order="1")
        terminal.expect("Ctrl-D or /exit")
        terminal.type("Refund 1\n", after="> ")
        terminal.interrupt(after="why not: ")
        terminal.expect("Stopped.")

        api.reply(lambda _: terminal.type("y\n") or Call("refund", order="2", note="x" * 3000 + "the end"), delay=0.2)
        api.reply("As you wish.")
        terminal.type("Refund 2\n", after="> ")
        terminal.expect("x" * 3000 + "the end")
        terminal.type("wrong order\n", after="why not: ")  # The "y" that was typed ahead does not count.
        terminal.expect("As you wish.")
        assert "wrong order" in json.dumps(api.requests[-1].results)

        api.call("refund", order="3")
        api.reply("Refunded.")
        terminal.type("\x1b[200~Refund\rorder 3\x1b[201~\n", after="> ")
        terminal.type("y\n", after="why not: ")
        for text in ("← refund: refunded 3", "Refunded.", "in this session"):
            terminal.expect(text)
        terminal.type(CTRL_D, after="> ")
        assert terminal.exit_code() == 0 and b"Traceback" not in terminal.screen
    assert done(blair) == ["3"] and api.requests[-2].prompt == "Refund\norder 3" and not api.rejected
    assert "half a thought" not in json.dumps(api.requests[-1])


@pytest.mark.parametrize(("answer", "refunded"), [("", []), ("\n", []), ("yes but\n", []), (" Y \r\n", ["7"])])
def test_only_a_yes_approves_and_closed_input_denies(api, blair, answer, refunded):
    api.call("refund", order="7")
    api.reply("Noted.")
    ended = lobes("chat", blair, input=f"Refund\n{answer}")
    assert (ended.exit_code, ended.stdout, done(blair)) == (0, "Noted.\n", refunded)


def test_a_failed_turn_keeps_the_chat_and_counts_in_its_cost(api):
    api.reply("One.")
    api.reply("Tw", stop_reason="max_tokens")
    api.reply("Two.")
    api.fail(403, "No.")
    api.reply("Four.")
    ended = lobes("chat", input="1\n\n2\n/resume\n/nonesuch\n/etc/hosts?\n4\n/exit\nunsent\n")
    assert (ended.exit_code, ended.stdout) == (1, "One.\nTwo.\nFour.\n") and "no /nonesuch" in ended.stderr
    assert "One." in json.dumps(api.requests[-1]) and api.requests[3].prompt == "/etc/hosts?"
    assert f"{dollars(api.bill)} in this session" in ended.stderr.splitlines()[-2]


def test_a_chat_can_be_come_back_to_or_begun_afresh(api, blair):
    api.reply("Hello", times=None)
    first = lobes("chat", blair, "--scope", "me", input="My name is Dana\n")
    lobes(*offered(first.stderr, "chat"), input="Who am I?\n/new\nAnd now?\n")
    assert ["Dana" in json.dumps(request) for request in api.requests] == [True, True, False]
    assert [session["turns"] for session in data("sessions", "list", "--scope", "me")] == [1, 2]


def test_a_parked_session_is_taken_up_in_a_chat(api, blair):
    api.call("refund", order="7")
    api.reply("Refunded.")
    lobes("run", blair, "Refund", "--session", "s")
    ended = lobes("chat", blair, "--session", "s", input="/resume\ny\n")
    assert "unfinished (waiting)" in ended.stderr and (ended.stdout, done(blair)) == ("Refunded.\n", ["7"])


def test_a_decision_in_a_chat_is_recorded_with_the_users_name(api, blair):
    api.call("refund", order="7")
    api.reply("Noted.")
    lobes("chat", blair, "--session", "s", input="Refund\ny\n")
    (step,) = data("sessions", "show", "s")["history"][0]["steps"]
    assert (step["decision"]["approved"], step["decision"]["by"]) == (True, getpass.getuser())


def test_a_chat_keeps_its_mcp_server_until_that_dies_or_the_chat_ends(api, tmp_path):
    script = Path(__file__).parents[1] / "support" / "mcp_server.py"
    server = json.dumps({"command": sys.executable, "args": [str(script)], "allow": ["about", "die"]})
    (tmp_path / "a.md").write_text(f"---\nmcp: [{server}]\n---\n")
    for name in ("about", "about", "die", "about"):
        api.call(name)
        api.reply("Done.")
    assert lobes("chat", tmp_path / "a.md", input="1\n2\n3\n4\n").exit_code == 0
    first, second, last = (json.loads(api.requests[at].results[0]["content"][0]["text"])["pid"] for at in (1, 3, 7))
    assert first == second != last
    with pytest.raises(ProcessLookupError):
        os.kill(last, 0)
