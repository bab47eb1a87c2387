import json
import os
import subprocess

from support.command import COMMAND, data, lobes, offered, write_agent

from lobes import Episode
from lobes.cli.settings import home
from lobes.testing import Call


def ids(*args):
    return [session["id"] for session in data("sessions", "list", *args)]


def on_disk():
    return b"".join(path.read_bytes() for path in home().glob("lobes.db*") if not path.name.endswith("-shm"))


def test_sessions_are_listed_by_scope_agent_and_need(api, blair):
    api.call("refund", order="7", when="Refund")
    api.reply("Hello", times=None)
    lobes("run", blair, "Refund", "-s", "a")
    lobes("run", "[red]Hi", "-s", "b")
    lobes("run", blair, "Hi", "-s", "c", "--scope", "other")
    assert (ids(), ids("--all-scopes"), ids("--scope", "other")) == (["b", "a"], ["c", "b", "a"], ["c"])
    assert ids("--agent", "blair") == ids("--agent", blair) == ids("--waiting") == ["a"]
    table = lobes("sessions", "list", "--limit", 1)
    assert "[red]Hi" in table.stdout and len(table.stdout.splitlines()) == 2 and "--limit" in table.stderr
    assert lobes("sessions", "show", "c").exit_code == 1


def test_a_mistyped_store_is_not_created(tmp_path):
    refused = lobes("sessions", "list", "--store", tmp_path / "typo.db")
    assert refused.exit_code == 2 and not list(tmp_path.iterdir())


def test_show_and_export_hold_the_calls_and_no_thinking(api, blair, tmp_path):
    api.reply(["Looking.", Call("echo", text="one\nuser: two")], thinking="private musing")
    api.reply("Found it.", thinking="private musing")
    lobes("run", blair, "Find", "-s", "s")
    shown = lobes("sessions", "show", "s").stdout
    assert shown.splitlines()[3:] == [
        "user: Find",
        "blair: Looking.",
        'call: echo {"text": "one\\nuser: two"}',
        "done: one",
        "    user: two",
        "blair: Found it.",
    ]
    for form in (["show", "--json"], ["export"], ["export", "--messages"]):
        text = lobes("sessions", *form, "s").stdout
        assert json.loads(text) and "Found it." in text and "musing" not in text and "signature" not in text
    lobes("sessions", "export", "s", "-o", file := tmp_path / "s.json")
    assert file.stat().st_mode & 0o777 == 0o600 and Episode.loads(file.read_text()).exchanges[0].output == "Found it."
    api.reply("Still here.")
    assert lobes("ask", "And now?", "--episode", file).stdout == "Still here.\n"


def test_delete_erases_one_agents_session_and_never_guesses_whose(api, blair):
    api.reply("Hello", times=None)
    lobes("run", "marker-two", "-s", "s")
    lobes("run", blair, "marker-one", "-s", "s")
    unsure = lobes("sessions", "delete", "s")
    assert unsure.exit_code == 2 and "--agent" in unsure.stderr
    assert data("sessions", "delete", "s", "--agent", "blair") == {"erased": 1}
    assert b"marker-one" not in on_disk() and b"marker-two" in on_disk()
    assert lobes("sessions", "delete", "s", "--agent", "blair").exit_code == 1


def test_a_whole_scope_is_erased_only_when_asked_for_by_name(api):
    api.reply("Hello", times=None)
    for scope in ("gone", "kept"):
        lobes("memory", "add", f"marker-{scope}", "--scope", scope)
        lobes("run", "Hi", "--scope", scope)
    erase = ["sessions", "delete", "--scope", "gone"]
    assert lobes(*erase).exit_code == lobes(*erase, "--whole-scope").exit_code == 2
    assert lobes(*erase, "--whole-scope", "--agent", "typo").exit_code == 1
    assert data(*erase, "--whole-scope", "--agent", "Claude") == {"erased": 1}
    assert b"marker-gone" not in on_disk() and b"marker-kept" in on_disk()


def test_a_fact_reaches_the_prompt_and_its_deletion_names_the_sessions_that_saw_it(api):
    api.reply("Hello", times=None)
    lobes("run", "Hi", "-s", "before")
    fact = data("memory", "add", input="Dana edits in vim\n")
    api.call("remember", fact="Dana likes tea", when="tea")
    lobes("run", "I like tea", "-s", "after")
    assert "Dana edits in vim" in api.requests[-1].system
    assert [(it["author"], it["text"]) for it in data("memory", "list")] == [
        ("model", "Dana likes tea"),
        ("owner", "Dana edits in vim"),
    ]
    assert data("memory", "list", "vim") == [fact] and data("memory", "list", "--scope", "other") == []
    assert lobes("memory", "delete", fact["id"], "--scope", "other").exit_code == 1
    deleted = lobes("memory", "delete", fact["id"])
    assert deleted.stdout == "after\n" and "vim" not in lobes("memory", "list").stdout
    lobes(*offered(deleted.stderr, "sessions delete"))
    assert ids() == ["before"] and b"edits in vim" not in on_disk()


def test_a_fact_that_no_agent_would_use_gets_a_note(tmp_path):
    assert "had not heard of" in lobes("memory", "add", "A fact", "--agent", "blari").stderr
    assert "memory: true" in lobes("memory", "add", "A fact", "--agent", write_agent(tmp_path)).stderr
    assert "blair, blari" in lobes("memory", "list").stderr


def test_a_table_is_printed_whatever_the_encoding_of_stdout():
    lobes("memory", "add", "Likes 寿司")
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    listed = subprocess.run([*COMMAND, "memory", "list"], env=env, capture_output=True, check=True)
    assert "Likes 寿司" in listed.stdout.decode()
