"""The options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
METHODS = (
    *("auto", "lmnn", "mdml", "lrsml", "itml", "ldml", "nca", "mmc", "mlr", "onlinereg"),
    *("sdml", "scml", "gmml", "kissme", "rca", "lfda"),
)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMAL_NAMES = {"point": ".", "comma": ",", ".": ".", ",": ","}


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def _separator(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None:
        value = _SEPARATOR_NAMES.get(value.lower(), value)
        if len(value) != 1 or value in '"\r\n':
            raise click.BadParameter("Give one character, or 'tab' or 'space'.")
    return value


def _decimal(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None and value.lower() not in _DECIMAL_NAMES:
        raise click.BadParameter("Give 'point' or 'comma'.")
    return value and _DECIMAL_NAMES[value.lower()]


def label_option(meaning: str) -> Callable[[_Command], _Command]:
    """Return --label, with what it means to this command."""
    return click.option("--label", metavar="COLUMN", help=meaning)


def output_option(command: _Command) -> _Command:
    """Add -o, for a command that writes a table."""
    meaning = "Where to write: .csv, .tsv, .xlsx, .parquet or .npy."
    return click.option("-o", "--output", type=NEW_FILE, required=True, help=meaning)(command)


def ids_option(flag: str, rows: str) -> Callable[[_Command], _Command]:
    """Return an option that gives the ids of some embeddings."""
    meaning = f"The ids of {rows}: a column, or a file with one id a line."
    return click.option(flag, metavar="COLUMN|FILE", help=meaning)


def seed_option(name: str) -> Callable[[_Command], _Command]:
    """Return --seed, which fills the parameter `name`."""
    meaning = "Seeds the fit; 0 if absent."
    return click.option(
        "--seed", name, type=click.IntRange(0), metavar="N", default=0, help=meaning
    )


tuple_options = _together(
    click.option(
        "--pairs",
        type=EXISTING_FILE,
        help="A table of two rows of DATA and 1 (similar) or -1 (dissimilar).",
    ),
    click.option(
        "--triplets", type=EXISTING_FILE, help="A table of three rows of DATA: anchor, near, far."
    ),
    click.option(
        "--key",
        metavar="COLUMN",
        help="The ids that pairs or triplets refer to; row0 or row1 counts rows from 0 or 1.",
    ),
)
text_options = _together(
    click.option(
        "--separator",
        metavar="CHAR",
        callback=_separator,
        help="A character, 'tab' or 'space'.  [default: detected]",
    ),
    click.option("--encoding", metavar="NAME", help="Such as cp1252.  [default: Unicode]"),
    click.option(
        "--header",
        metavar="ROW",
        type=click.IntRange(min=0),
        help="The row of column names, or 0 for none.  [default: detected]",
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
)
reading_options = _together(
    click.option(
        "--missing",
        type=click.Choice(["drop", "impute"]),
        help="Leave out rows with gaps, or fill them in. Either takes a stray word as a gap.",
    ),
    click.option(
        "--decimal",
        metavar="[point|comma]",
        callback=_decimal,
        help="The decimal mark.  [default: detected]",
    ),
    click.option(
        "--day-first/--month-first",
        default=None,
        help="How to read a date such as 01/02/2020.  [default: detected]",
    ),
    text_options,
)
id_options = _together(
    ids_option("--query-ids", "the queries"), ids_option("--document-ids", "the documents")
)
device_option = click.option(
    "--device", metavar="NAME", default="cpu", help="cpu, cuda or such as cuda:1."
)
keep_label_option = click.option(
    "--keep-label",
    "keep_labels",
    metavar="TEXT",
    multiple=True,
    help="A class that is spelled like a gap, such as NA.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report_option = click.option(
    "--report",
    type=NEW_FILE,
    metavar="PAGE",
    help="Also write an HTML page with pictures and the verification table.",
)
