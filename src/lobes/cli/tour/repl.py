"""Claude Code finds a bug, and then fixes it."""

from pydantic import BaseModel

from ...errors import ConfigError
from ...repl import Repl
from ...repl.process import find_binary
from ..common import say
from . import Tour


class Bug(BaseModel):
    file: str
    cause: str


async def step(tour: Tour) -> None:
    tour.title("Repl: Claude Code on a folder, where ask reads and act writes")
    try:
        find_binary()
    except ConfigError as error:
        return say(f"  Skipped: {error}.")
    (folder := tour.folder / "shop").mkdir()
    (folder / "prices.py").write_text("def discounted(price, percent):\n    return price * (1 + percent / 100)\n")
    if script := tour.simulator:
        script.call("Read", file_path="prices.py")
        script.reply(Bug(file="prices.py", cause="the discount is added"))
        script.call("Read", file_path="prices.py")
        script.call("Edit", file_path="prices.py", old_string="1 +", new_string="1 -")
        script.reply("The discount is now subtracted.")
    repl = Repl(tour.claude, cwd=folder, max_turns=12)

    bug = await repl.ask("Find the bug.", output=Bug)
    tour.show('repl.ask("Find the bug.", output=Bug)', repr(bug.output), bug.cost)
    done = await repl.act("Fix it.", on=bug.episode)
    tour.show('repl.act("Fix it.", on=result.episode).changed', done.changed, done.cost)
