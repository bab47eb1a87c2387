"""With `approval=True`, Claude Code's own writes and commands wait for the approver."""

import pytest
from support.command import Terminal
from support.command import lobes as command
from support.repls import disk, results, write

import lobes
from lobes.testing import Call


def test_each_write_is_shown_as_a_diff_and_happens_only_if_approved(claude, repo):
    cell = {"id": "a", "cell_type": "code", "source": "1\n", "metadata": {}, "outputs": []}
    write(repo / "book.ipynb", {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5})
    before, asked, answers = disk(repo), [], iter(["not there", None, {"content": "y"}, False, True])

    def approver(call):
        assert disk(repo) == before
        asked.append((call.name, call.args["diff"]))
        return next(answers)

    new = Call("Write", file_path="new.txt", content="x\n")
    claude.reply([Call("Read", file_path="app.py"), Call("Read", file_path="book.ipynb")])
    claude.reply([new, new, new, Call("Write", file_path=".envrc", content="x")])
    claude.call("NotebookEdit", notebook_path=str(repo / "book.ipynb"), cell_id="a", new_source="2\n")
    claude.call("Edit", file_path="app.py", old_string="1", new_string="2")
    claude.reply("Done.")
    result = lobes.Repl(cwd=repo, approval=True, approver=approver).act_sync("Go")
    assert asked == [
        *[("Write", "--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1 @@\n+x\n")] * 3,
        ("NotebookEdit", "--- a/book.ipynb\n+++ b/book.ipynb\t(replace at cell a)\n@@ -1 +1 @@\n-1\n+2\n"),
        ("Edit", "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-print(1)\n+print(2)\n"),
    ]
    assert (result.changed, disk(repo)) == (("app.py",), before | {"app.py": b"print(2)\n"})
    assert "A person denied this call: not there" in results(claude.requests[-1])[2][0]


@pytest.mark.slow
def test_a_file_that_changes_while_the_person_decides_is_asked_about_again(claude, repo):
    diffs = []

    async def approver(call):
        diffs.append(call.args["diff"])
        write(repo / "new.txt", "mine\n")
        return len(diffs) == 1

    claude.call("Write", file_path="new.txt", content="x\n")
    claude.reply("Done.")
    lobes.Repl(cwd=repo, approval=True, approver=approver).act_sync("Go")
    assert ["-mine" in diff for diff in diffs] == [False, True]
    assert (repo / "new.txt").read_text() == "mine\n"


@pytest.mark.slow
def test_an_approver_that_raises_ends_the_call_and_nothing_is_written(claude, repo):
    claude.call("Write", file_path="new.txt", content="x\n")
    with pytest.raises(ZeroDivisionError):
        lobes.Repl(cwd=repo, approval=True, approver=lambda call: 1 / 0).act_sync("Go")
    assert not (repo / "new.txt").exists()


@pytest.mark.slow
def test_commands_are_asked_too(claude, repo, sandbox, scratch):
    claude.reply([Call("Bash", command="touch no"), Call("Bash", command="touch yes")])
    claude.reply("Done.")
    repl = lobes.Repl(cwd=repo, shell=True, approval=True, approver=lambda call: call.args["command"] == "touch yes")
    assert repl.act_sync("Go").changed == ("yes",)


@pytest.mark.slow
def test_the_command_asks_at_a_terminal_and_nowhere_else(claude, repo):
    piped = command("code", "act", "Go", "--cwd", repo, "--approval")
    assert (piped.exit_code, "needs a terminal" in piped.stderr) == (2, True)
    claude.reply([Call("Write", file_path=name, content="one\x1b[2J\n") for name in ("no.txt", "yes.txt")])
    claude.reply("Done.")
    with Terminal("code", "act", "Go", "--cwd", repo, "--approval") as terminal:
        for name in ("no", "yes"):
            terminal.expect(f"+++ b/{name}.txt")
            terminal.expect("+one\\u001b[2J")
            terminal.expect("why not: ")
            terminal.type(f"{name}\n")
        terminal.expect("changed: yes.txt")
    assert not (repo / "no.txt").exists()


@pytest.mark.slow
def test_a_deferred_tool_with_a_renamed_argument_is_simply_loaded(claude, repo):
    claude.call("order", grosse=3)
    claude.reply("Done.")
    tool = lobes.tool(lambda größe: f"size {größe}", name="order", deferred=True, read_only=True)
    lobes.Repl(cwd=repo, tools=[tool]).ask_sync("Go")
    assert results(claude.requests[-1])[0][0].startswith("size 3")


def test_what_a_repl_cannot_do_is_refused(claude, repo):
    with pytest.raises(lobes.ConfigError, match="pass approver="):
        lobes.Repl(cwd=repo, approval=True)
    with pytest.raises(lobes.ConfigError, match="ask is external"):
        lobes.Repl(cwd=repo, tools=[lobes.tool(lambda: None, name="ask", external=True)])
    bash = lobes.tool(lambda args: None, definition={"type": "bash_20250124", "name": "bash"})
    with pytest.raises(lobes.ConfigError, match="bash_20250124"):
        lobes.Repl(cwd=repo, tools=[bash]).act_sync("Go")
    with pytest.raises(lobes.ConfigError, match="between tools"):
        lobes.Repl(lobes.Claude("claude-sonnet-5-5", thinking="between_tools"), cwd=repo).ask_sync("Go")
    assert not claude.requests
