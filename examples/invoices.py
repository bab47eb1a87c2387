"""Invoice PDFs to a spreadsheet: python examples/invoices.py FOLDER OUT.csv

Run it again, and only new, changed or failed invoices are sent.
"""

import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

import lobes


class Invoice(BaseModel):
    supplier: str
    number: str
    issued: date
    currency: str = Field(pattern="^[A-Z]{3}$")
    net: Decimal
    tax: Decimal
    total: Decimal


def adds_up(invoice: Invoice) -> str | None:
    return None if invoice.net + invoice.tax == invoice.total else "net and tax do not add up to the total"


def main(folder: Path, out: Path) -> None:
    pdfs = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".pdf")
    prompts = (lobes.Prompt("Read this invoice.", attach=[path], key=path.name) for path in pdfs)
    rows = lobes.Atom().map_sync(prompts, output=Invoice, check=adds_up, job="invoices", store="invoices.db", budget=20)
    with lobes.write_table(out, ["file", *Invoice.model_fields, "error"]) as sheet:
        for row in rows:
            if row.result:
                invoice = row.result.output
                sheet.write({"file": row.key, **invoice.model_dump(mode="json")})
            else:
                sheet.write({"file": row.key, "error": str(row.error)})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
