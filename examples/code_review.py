"""A read-only review of a diff, in the light of its repository: git diff | python examples/code_review.py REPO

It needs the `code` extra, and exits with 1 if a finding blocks the change.
"""

import sys
from typing import Literal

from pydantic import BaseModel

import lobes


class Finding(BaseModel):
    file: str
    line: int
    severity: Literal["blocker", "warning", "nit"]
    problem: str


def main(repository: str) -> int:
    repl = lobes.Repl("claude/code", cwd=repository, briefs=["You review changes. Report only real faults."], budget=3)
    result = repl.ask_sync(f"Review this diff. Read the code around it.\n\n{sys.stdin.read()}", output=list[Finding])
    findings = result.output
    for finding in findings:
        print(f"{finding.file}:{finding.line}: {finding.severity}: {finding.problem}")
    print(result.cost, file=sys.stderr)
    return any(finding.severity == "blocker" for finding in findings)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
