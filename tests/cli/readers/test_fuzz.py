"""Ordinary changes to a clean table, at any row, give the same data, gaps or an error."""

import os
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xlsxwriter

from convexdml.cli.readers import InputError, ReadOptions, read_table, training_dataset

# These once found a fault.
SEEDS = [268, 1482, 1616, 5131, 12860, 18697, 20738]
N_CASES = int(os.environ.get("CONVEXDML_FUZZ_CASES", "240"))
NAMES = ["length", "width", "Na", "mass (kg)", "pH", "depth", "x1", "x2", "area"]
CLASSES = [["alba", "rosa", "viola"], ["0", "1", "2"], ["a", "b"], ["Na", "K", "Cl"], ["-1", "1"]]


@dataclass
class Sheet:
    """A table's cells, with the numbers and the labels that they stand for."""

    names: list[str] | None
    rows: list[list[str]]
    X: np.ndarray
    y: list[str]
    label: str
    features: range
    separator: str | None


def clean_table(rng):
    n_rows, n_features = rng.choice([12, 30, 130]), rng.choice([2, 3, 4, 9])
    classes, digits = rng.choice(CLASSES), rng.choice([1, 2, 4])
    X = np.array([[rng.gauss(3, 4) for _ in range(n_features)] for _ in range(n_rows)])
    X = X.round(digits)
    y = [classes[row % len(classes)] for row in range(n_rows)]
    y = sorted(y) if rng.random() < 0.5 else y
    has_id, is_last = rng.random() < 0.4, rng.random() < 0.7

    def line(name, values, label):
        return [*[name] * has_id, *values, label] if is_last else [label, *[name] * has_id, *values]

    names = line("sample", NAMES[:n_features], "class") if rng.random() < 0.5 else None
    rows = [line(f"s{row}", map(str, X[row]), y[row]) for row in range(n_rows)]
    first = has_id + (not is_last)
    separator = rng.choice([",", ",", ";", "\t", "\t", "|", " ", None])
    label = "last" if is_last else "first"
    return Sheet(names, rows, X, y, label, range(first, first + n_features), separator)


# Each takes a row's cells and the place of a feature, and returns the rows to write instead.
HARMLESS = {
    "spaces around a cell": lambda cells, j: [[*cells[:j], f" {cells[j]} ", *cells[j + 1 :]]],
    "a trailing separator": lambda cells, _: [[*cells, ""]],
    "an empty line": lambda cells, _: [[], cells],
    "empty cells": lambda cells, _: [[""] * len(cells), cells],
    "a comment": lambda cells, _: [["# checked"], cells],
    "an exponent": lambda cells, j: [[*cells[:j], f"{cells[j]}E+00", *cells[j + 1 :]]],
}
HARMFUL = {
    "a doubled separator": lambda cells, j: [[*cells[:j], "", *cells[j:]]],
    "a lost cell": lambda cells, j: [[*cells[:j], *cells[j + 1 :]]],
    "a row cut short": lambda cells, j: [cells[: j + 1]],
    "a cell too many": lambda cells, j: [[*cells[:j], "7.5", *cells[j:]]],
    "a line break": lambda cells, j: [cells[: j + 1], cells[j + 1 :]],
    "a typo": lambda cells, j: [[*cells[:j], f"{cells[j]}O", *cells[j + 1 :]]],
    "a word": lambda cells, j: [[*cells[:j], "unknown", *cells[j + 1 :]]],
    "a gap": lambda cells, j: [[*cells[:j], "", *cells[j + 1 :]]],
    "a mark for a gap": lambda cells, j: [[*cells[:j], "NA", *cells[j + 1 :]]],
    "only gaps": lambda cells, _: [["?" if "." in cell else cell for cell in cells]],
    "no values": lambda cells, _: [["" if "." in cell else cell for cell in cells]],
    "a bound": lambda cells, j: [[*cells[:j], "<0.1", *cells[j + 1 :]]],
    "a stray quote": lambda cells, j: [[*cells[:j], f'"{cells[j]}', *cells[j + 1 :]]],
}


def changed_rows(rng, sheet, changes):
    n_rows = len(sheet.rows)
    places = {rng.choice([0, 0, 1, n_rows - 1, rng.randrange(n_rows)]) for _ in range(2)}
    # Where spaces separate the cells, only a mark tells prose from names.
    mark = "# " * (sheet.separator == " ")
    rows = [[mark + rng.choice(["Spring survey", "Measured in 2020"])]] * (rng.random() < 0.2)
    if sheet.names:
        rows.append([name.replace(" ", "_") for name in sheet.names])
    for place, cells in enumerate(sheet.rows):
        change = changes[rng.choice(list(changes))]
        rows += change(cells, rng.choice(sheet.features)) if place in places else [cells]
    return rows + [[f"{mark}Source: our own survey"]] * (rng.random() < 0.2)


def write(rng, path, rows, separator):
    if separator is None:
        with xlsxwriter.Workbook(path, {"in_memory": True, "strings_to_numbers": True}) as book:
            sheet = book.add_worksheet()
            for place, cells in enumerate(rows):
                sheet.write_row(place, 0, cells)
    else:
        text = rng.choice(["\n", "\r\n"]).join(map(separator.join, rows))
        text = text.replace(".", ",") if separator == ";" and rng.random() < 0.5 else text
        path.write_bytes(text.encode())


def outcome(seed, changes):
    """Return "same", "gaps", "different", or the error."""
    rng, path = random.Random(seed), Path("table")
    sheet = clean_table(rng)
    write(rng, path, changed_rows(rng, sheet, changes), sheet.separator)
    try:
        dataset = training_dataset(read_table(path, ReadOptions()), sheet.label)
    except InputError as error:
        return "crashed" if "damaged" in str(error) else str(error)
    numbers, labels = dataset.encoded.cells.numbers, map(str, dataset.y)
    found = [(*row, y) for row, y in zip(numbers, labels, strict=True) if not np.isnan(row).any()]
    rows = [(*row, y) for row, y in zip(sheet.X, sheet.y, strict=True)]
    if found == rows and len(dataset.table.cells) == len(rows):
        return "same"
    # A row with a gap or with no label is counted, and every other row is as it was.
    is_told = "row(s)" in str(dataset.table.notes) and len(dataset.table.cells) >= len(rows)
    is_rest_same = found == [row for row in rows if row in found] and len(found) >= len(rows) - 2
    return "gaps" if is_told and is_rest_same else "different"


def test_harmless_changes_give_the_same_data():
    outcomes = {seed: outcome(seed, HARMLESS) for seed in [*range(N_CASES // 3), *SEEDS]}
    assert {seed: found for seed, found in outcomes.items() if found != "same"} == {}


def test_no_change_gives_other_data():
    outcomes = {seed: outcome(seed, HARMLESS | HARMFUL) for seed in [*range(N_CASES), *SEEDS]}
    assert [seed for seed, found in outcomes.items() if found in ("different", "crashed")] == []
