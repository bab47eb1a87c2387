"""Files of rows, in and out.

`Table(source, needs=[...], encoding=, sheet=, exclude=)` reads a file, a folder, a glob, "-" for standard input, or a
list of dicts. `needs` names the columns that the caller uses: faults in the others do not matter.

    table.columns, table.count     known at once, since making a table checks all of it
    table.notices                  what the user should hear: the encoding, a skipped title
    for record in table            the data: `record.cells`, `record.text(column)`, `table.where(record.line)`
    table.records()                also the totals, footers and the like, each with its reason in `record.skipped`
    table.reads(path)              whether writing to this path would replace the input

A folder or a glob has one row a file. Its column `file` is the name within the folder, `record.file` is the path, and
`text` is the file's text if `needs` names it. `exclude` keeps paths, such as the output, from becoming rows.

`with write_table(path, columns) as writer: writer.write(row)` writes .csv, .tsv, .jsonl or .xlsx. After the block,
`writer.notices` says how many cells had to be changed. `read_table` is the public way to read.

`bulk.sheet.Sheet` joins the two for a job: it makes prompts of a table's rows, and output rows of their answers.

    sheet = Sheet(source, prompt, attach, schema, encoding, sheet, explode=, exclude=, needs=)
    sheet.columns, sheet.count, sheet.notices, sheet.table
    sheet.prompts()                one for each record, which is its key; a folder's files are attached
    sheet.cells(row)               the output's row; `sheet.rows(row)` gives one for each item of the list `explode`
    sheet.skipped(record)          why a row is not asked, if that is no failure: it is empty, a total or a footer
    sheet.failed(row)              whether a row has an error and was not skipped
"""

from .cells import Record, as_text, folded
from .read import Source, Table, read_table
from .write import check_writable, write_table

__all__ = ["Record", "Source", "Table", "as_text", "check_writable", "folded", "read_table", "write_table"]
