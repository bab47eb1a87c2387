"""Runs one trial on every contestant, each in its own process, in shuffled and interleaved rounds."""

import contextlib
import json
import random
import statistics
import subprocess
import sys

from .figures import Figure

PEERS = {
    "SDK": "sdk",
    "pydantic-ai": "with_pydantic_ai",
    "instructor": "with_instructor",
    "LangChain": "with_langchain",
}
EVERYONE = {"lobes": "with_lobes"} | PEERS


def interleaved(names, rounds, once):
    """The median of each figure that `once(name)` gives, by name."""
    order, samples = random.Random(0), {name: [] for name in names}
    for _ in range(rounds):
        for name in order.sample(list(names), len(samples)):
            samples[name].append(once(name))
    return {name: {key: statistics.median(s[key] for s in runs) for key in runs[0]} for name, runs in samples.items()}


@contextlib.contextmanager
def contest(contestants=EVERYONE):
    """Gives `run(trial, rounds, **arguments)`. A contestant that cannot do a trial is left out of it."""
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = {
            name: stack.enter_context(subprocess.Popen([sys.executable, "-m", "benchmarks.trials", module], **pipes))
            for name, module in contestants.items()
        }

        def run(trial, rounds, only=workers, **arguments):
            def once(name):
                print(json.dumps([trial, arguments]), file=workers[name].stdin, flush=True)
                return json.loads(workers[name].stdout.readline())

            able = [name for name in only if once(name)]  # This first run warms up.
            return interleaved(able, rounds, once) if rounds else {}

        yield run


def compared(work, unit, results, key, target=None, more_is_better=False):
    peers = {name: figures[key] for name, figures in results.items() if name != "lobes"}
    return Figure(work, unit, results["lobes"][key], peers, target, more_is_better)
