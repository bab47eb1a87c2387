"""`python -m fuzz [--seconds N] [TARGET ...]`. An input that breaks a target is saved in fuzz/findings/."""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from .mutate import random_change

FINDINGS = Path(__file__).with_name("findings")


def mutate(data, most, seed):
    chance = random.Random(seed)
    if chance.random() < 0.6:
        with contextlib.suppress(ValueError, IndexError, RecursionError):
            return random_change(data, chance)[:most]
    return atheris.Mutate(data, most)


def fuzz(name, seconds, corpus):
    """Never returns: libFuzzer ends the process."""
    with atheris.instrument_imports(include=["lobes"], enable_loader_override=False):
        from .targets import TARGETS

        target, seeds = TARGETS[name]
        for number, seed in enumerate(seeds):
            target(seed)  # Brings in what is imported late.
            Path(corpus, str(number)).write_bytes(seed)
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={FINDINGS}/{name}-", "-timeout=10", "-max_len=8192"]
    atheris.Setup([sys.argv[0], corpus, *flags], target, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.corpus:
        fuzz(given.targets[0], given.seconds, given.corpus)
    from .targets import TARGETS

    FINDINGS.mkdir(exist_ok=True)
    failed = False
    for name in given.targets or TARGETS:
        with tempfile.TemporaryDirectory() as corpus:
            command = [sys.executable, "-m", "fuzz", name, f"--seconds={given.seconds}", f"--corpus={corpus}"]
            run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        print(f"{name}:", "\n".join(run.stdout.splitlines()[-40 if run.returncode else -1 :]), flush=True)
        failed |= run.returncode != 0
    return failed


sys.exit(main())
