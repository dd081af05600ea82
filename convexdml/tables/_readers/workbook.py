"""Spreadsheets: xlsx, xls and ods."""

from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from convexdml.tables._numbers import looks_numeric
from convexdml.tables._readers.layout import build_table
from convexdml.tables._readers.records import Record
from convexdml.tables._readers.table import (
    InputError,
    ReadOptions,
    Table,
    check_size,
    listing,
    name_key,
)


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """Read the sheet that is asked for, or else the only one that holds a table."""
    check_size(path, path.stat().st_size, is_text=True)
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        name = _choose_sheet(path, workbook, options.sheet)
        rows = _sheet(workbook, name).to_python(skip_empty_area=False)
        others = [other for other in workbook.sheet_names if other != name]
    records = (Record(row, list(map(_text_of, cells))) for row, cells in enumerate(rows, 1))
    table = build_table(path, records, [f"spreadsheet, sheet {name!r}"], options.header)
    if others and options.sheet is None:
        table.notes.append(f"Other sheets, which --sheet chooses: {listing(others)}.")
    return table


def _choose_sheet(path: Path, workbook: CalamineWorkbook, wanted: str | None) -> str:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        for name in sorted(names, key=lambda name: name != wanted):
            if name_key(name) == name_key(wanted):
                return name
        raise InputError(f"{path} has no sheet {wanted!r}. --sheet takes {listing(names, 20)}.")
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(shown) < 2:
        return (shown or names)[0]
    tables = [name for name in shown if _holds_table(_sheet(workbook, name))]
    if len(tables) != 1:
        raise InputError(
            f"{path} has several sheets: {listing(tables or shown, 20)}. "
            "Choose one with --sheet NAME."
        )
    return tables[0]


def _sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _holds_table(sheet: CalamineSheet) -> bool:
    rows = sheet.to_python(nrows=50)
    return sum(sum(looks_numeric(_text_of(cell)) for cell in row[:50]) > 1 for row in rows) > 2


def _text_of(cell: object) -> str:
    text = str(cell)
    if not isinstance(cell, float):
        return text
    # A sheet stores the id 17 as 17.0. A fourth decimal keeps 1.234 from passing for thousands.
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text.removesuffix(".0")
