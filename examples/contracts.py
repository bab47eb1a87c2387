"""Cited answers over a folder of contracts: python examples/contracts.py FOLDER QUESTION

The contracts may be PDFs, Word files or text. Each claim comes with the words that it rests on.
"""

import sys
from pathlib import Path

import lobes

BRIEF = "Answer from the contracts alone. If they do not settle the question, say so."


def main(folder: Path, question: str) -> None:
    # Word keeps a lock file, named ~$..., beside each open document.
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
    contracts = [lobes.Document(path, cite=True) for path in files]
    answer = lobes.Atom(briefs=[BRIEF]).ask_sync(question, attach=contracts)
    print(answer.output)
    for citation in answer.citations:
        page = f", page {citation.pages[0]}" if citation.pages else ""
        print(f'- {citation.title}{page}: "{citation.quote.strip()}"')
    for notice in answer.notices:
        print(notice, file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
