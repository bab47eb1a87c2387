"""A chart from a CSV, drawn by code that Claude writes: python examples/chart.py DATA.csv WHAT FOLDER

The code runs in Anthropic's container and not on this machine. The upload is deleted afterwards.
"""

import sys
from pathlib import Path

import lobes

CODE_EXECUTION = {"type": "code_execution_20260120", "name": "code_execution"}
BRIEF = "Draw the chart that is asked for, and save it as a PNG in $OUTPUT_DIR. Then say in a sentence what it shows."


def main(data: Path, what: str, folder: Path) -> None:
    claude = lobes.Claude()
    analyst = lobes.Agent(claude, system=BRIEF, tools=[CODE_EXECUTION], store="charts.db")
    upload = claude.upload_sync(data)
    try:
        answer = analyst.run_sync(what, attach=[lobes.Document(file_id=upload, container=True)])
    finally:
        claude.delete_file_sync(upload)
    print(answer.output)
    for file in answer.files:
        print(file.save_sync(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
