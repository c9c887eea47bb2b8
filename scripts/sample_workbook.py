"""Writes the workbook that tests/io/workbook_test.cpp reads. It needs openpyxl.

python scripts/sample_workbook.py tests/reference/samples-openpyxl.xlsx
"""

import sys
from datetime import datetime, timedelta

from openpyxl import Workbook


def main(path: str) -> None:
    book = Workbook()
    about = book.worksheets[0]
    about.title = "About"
    about.append(["Made-up samples"])
    about.append(["Version", 2])

    sheet = book.create_sheet("Samples")
    sheet["B2"] = "A title, and a table that starts in column B"
    sheet.append([])
    sheet.append([None, "Subject", "Date", "Elapsed", "Plasma\nconc (mg/L)", "Note"])
    rows = [("#1", 0, 1.234), (None, 1.5, 0.1), ("B", 24, "#N/A"), (None, 49, 1250.5)]
    for subject, hours, level in rows:
        elapsed = timedelta(hours=hours)
        sheet.append([None, subject, datetime(2024, 2, 28, 23) + elapsed, elapsed, level, 'a "b"\tc'])
    sheet.append([None, "Total", None, None, 1251.834])
    sheet.merge_cells("B5:B6")
    sheet.merge_cells("B7:B8")
    sheet["E5"].number_format = '0.0 "mg/d"'

    doses = book.create_sheet("Doses")
    doses.append(["time", "amount"])
    doses.append([0, 100])
    book.save(path)


if __name__ == "__main__":
    main(sys.argv[1])
