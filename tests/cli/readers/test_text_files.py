import bz2
import gzip
import lzma
import re
from pathlib import Path

import numpy as np
import pytest

from convexdml import load
from convexdml.cli.readers import InputError, ReadOptions, read_table, training_dataset
from convexdml.tables._readers import delimited


def read(content, label="last", options=None, **roles):
    path = Path("data.txt")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return training_dataset(read_table(path, ReadOptions(**options or {})), label, **roles)


def csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **options})


def insert(frame, place, line):
    lines = csv(frame).splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]])


def respell(frame, column, spell, **options):
    return csv(frame.assign(**{column: frame[column].map(spell)}), **options)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


RESHAPINGS = {
    "semicolons": lambda f: csv(f, sep=";"),
    "tabs": lambda f: csv(f, sep="\t"),
    "doubled tabs": lambda f: csv(f, sep="\t").replace("\trosa", "\t\trosa"),
    "bars": lambda f: csv(f, sep="|"),
    "runs of spaces": lambda f: f.drop(columns="site").to_string(index=False),
    "space after the comma": lambda f: csv(f).replace(",", ", "),
    "all quoted": lambda f: csv(f, quoting=1),
    "decimal comma": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal comma": lambda f: csv(f, decimal=","),
    "decimal comma and spaces": lambda f: csv(f.drop(columns="site"), sep=" ", decimal=","),
    "thousands commas": lambda f: respell(f, "mass", "{:,}".format),
    "thousands points": lambda f: respell(f, "mass", german, sep=";", decimal=","),
    "thousands spaces": lambda f: respell(f, "mass", lambda v: f"{v:,}".replace(",", "\u00a0")),
    "typographic minus": lambda f: csv(f).replace("-", "\u2212"),
    "accountants' minus": lambda f: re.sub(r"-([\d.]+)", r"(\1)", csv(f)),
    "units in cells": lambda f: respell(f, "mass", "{} kg".format),
    "currency": lambda f: respell(f, "mass", "${:,}".format),
    "BOM": lambda f: csv(f).encode("utf-8-sig"),
    "UTF-16": lambda f: csv(f, sep="\t").encode("utf-16"),
    "ASCII as UTF-16 without BOM": lambda f: csv(f).replace("ü", "u").encode("utf-16-be"),
    "CRLF": lambda f: csv(f, lineterminator="\r\n"),
    "CR": lambda f: csv(f, lineterminator="\r"),
    "gzip": lambda f: gzip.compress(csv(f).encode()),
    "Excel's hint": lambda f: "sep=;\n" + csv(f, sep=";"),
    "title rows": lambda f: insert(f, 0, "Plants, spring survey\nRows,48\n"),
    "padded title rows": lambda f: insert(f, 0, "Plants,,,,,\nRows,48,,,,\n,,,,,"),
    "groups above the names": lambda f: insert(f, 0, "who,who,size,size,size,class"),
    "units row": lambda f: insert(f, 1, ",,cm,cm,g,"),
    "units row of dashes": lambda f: insert(f, 1, "-,-,-,-,-,-"),
    "comments": lambda f: "# a, b\n" + insert(f, 9, "# checked up to here"),
    "a long comment": lambda f: "# one, of many lines\n" * 150 + csv(f),
    "ids that start like comments": lambda f: respell(f, "id", "#{}".format),
    "separator after the data only": lambda f: re.sub(r"a\n", "a,\n", csv(f)),
    "empty rows": lambda f: insert(f, 9, "\n   \n,,,,,") + "\n\n",
    "repeated header": lambda f: insert(f, 9, ",".join(f.columns)),
    "total": lambda f: csv(f) + "Total,,1,2,3,\n",
    "footnote": lambda f: csv(f) + "\nSource: the survey of 2020\n",
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "line break in a text": lambda f: csv(f.replace("Süd 1", "Süd\n1,2")),
    "upper case": lambda f: csv(f).upper(),
    "one label in upper case": lambda f: csv(f).replace("rosa", "ROSA", 1),
    "no header": lambda f: csv(f, header=False),
    "pandas' index": lambda f: csv(f, index=True),
    "R's row names": lambda f: csv(f, index=True, index_label=False),
    "numbers as names": lambda f: csv(f, header=["id", "site", "2019", "2020", "2021", "species"]),
    "numpy's commented names": lambda f: "# " + csv(f),
}


@pytest.mark.parametrize("form", RESHAPINGS)
def test_a_reshaped_copy_gives_the_same_numbers(plants, form):
    dataset = read(RESHAPINGS[form](plants))
    np.testing.assert_array_equal(dataset.X, plants[["length", "width", "mass"]])
    assert [label.lower() for label in dataset.y] == plants["species"].to_list()
    assert dataset.table.has_header == (form != "no header")


@pytest.mark.parametrize(
    "form", ["tabs", "decimal comma", "BOM", "CRLF", "title rows", "empty rows", "upper case"]
)
def test_a_reshaped_copy_gives_the_same_model(plants, fitted, run, form):
    content = RESHAPINGS[form](plants)
    Path("copy").write_bytes(content if isinstance(content, bytes) else content.encode())
    run("fit copy --label species --method lmnn --set scale=features -o other")
    np.testing.assert_array_equal(load("other").components_, load("m").components_)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Größe", "été"]),
        ("cp1252", ["año", "mes"]),
        ("cp1251", ["красное вино", "белое столовое"]),
        ("cp932", ["東京都の赤いワイン", "山梨県産の白い葡萄酒"]),
        ("cp1250", ["żółty", "biały"]),
    ],
)
def test_a_code_page_is_never_guessed(encoding, names):
    text = "x,y\n" + "".join(f"{row}.5,{names[row % 2]}\n" for row in range(6))
    with pytest.raises(InputError, match=r"row 2: this is not utf-8.*--encoding"):
        read(text.encode(encoding))
    assert set(read(text.encode(encoding), options={"encoding": encoding}).y) == set(names)


@pytest.mark.parametrize("site", ["Süd", "Юг"])
@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32"])
def test_unicode_needs_no_option(plants, site, encoding):
    assert set(read(csv(plants.assign(id=site), index=True).encode(encoding)).cells["id"]) == {site}


def test_the_encoding_is_told_from_the_whole_file():
    assert read("1.5,a\n" * 50_000 + "2.5,Süd\n").y[-1] == "Süd"


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_told_from_the_content(plants, pack):
    Path("data.csv.gz").write_bytes(pack(csv(plants).encode()))
    assert read_table(Path("data.csv.gz"), ReadOptions()).names == list(plants.columns)


def test_rows_that_are_left_out_are_named(plants):
    dataset = read("Spring survey\n" + csv(plants) + "Total,,1,2,3,\n")
    assert "'1: Spring survey', '51: Total 1 2 3'" in dataset.table.notes[0]


@pytest.mark.parametrize(("mark", "value"), [(".", 1.234), (",", 1234)])
def test_an_ambiguous_mark_is_asked_about(mark, value):
    text = "x;y\n1.234;a\n2.345;a\n3.456;b\n"
    with pytest.raises(InputError, match=r"row 2, column 'x'.*'1\.234'.*--decimal"):
        read(text)
    assert read(text, options={"decimal": mark}).X[0, 0] == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,a,2.0,3.0,alba", "row 10: there are 5 cells, but most rows have 6"),
        ("1,a,b,2.0,3.0,4.0,alba", "row 10: there are 7 cells"),
        ('1,a,2.0,3.0,4.0,"alba', "row 10: a quote"),
        ("1,a,2.0,3.O,4.0,alba", r"row 10, column 'width': '3\.O' is not a finite number"),
        ("1,a,2.0,inf,4.0,alba", "row 10, column 'width': 'inf'"),
    ],
)
def test_a_faulty_row_is_named(plants, line, message):
    with pytest.raises(InputError, match=message):
        read(insert(plants, 9, line))


def test_a_last_row_that_is_cut_short_is_an_error(plants):
    with pytest.raises(InputError, match="row 49"):
        read(csv(plants)[:-15])


@pytest.mark.parametrize("header", [True, False])
def test_a_first_row_with_gaps_is_data(plants, header):
    plants.loc[0, ["length", "width"]] = np.nan
    assert len(read(csv(plants, header=header), missing="impute").X) == 48


def test_gaps_are_dropped_or_filled(plants):
    text = insert(plants, 9, "1,a,2.0,NA,4.0,alba")
    assert read(text, missing="drop").X.shape == (48, 3)
    assert read(text).X[8, 1] == plants["width"].median()


def test_ids_and_texts_are_set_aside_until_asked_for(plants):
    assert read(csv(plants)).set_aside == {"id": "id", "site": "text"}
    dataset = read(csv(plants), use=["ID"], ignore=["mass"])
    assert dataset.schema.features == ["id", "length", "width"]
    assert dataset.set_aside == {"site": "text", "mass": "ignored"}


def test_an_id_without_a_name_is_no_feature_even_with_repeats(plants):
    ids = np.random.default_rng(0).integers(60_000, 900_000, 48)
    ids[:3] = ids[3:6]
    assert read(csv(plants.assign(id=ids), header=False)).set_aside == {"1": "id", "2": "text"}


@pytest.mark.parametrize("name", ["area", "width_mid", "refractive index", "humid"])
def test_a_measurement_is_not_taken_for_an_id(plants, name):
    values = np.random.default_rng(0).integers(60_000, 900_000, 48)
    plants.insert(0, name, values / 10 if "index" in name else values)
    assert name in read(csv(plants)).schema.features


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "+1", "-1"], [-1, 1]),
        (["1.000000000000000000e+00", "2.0e+00"], [1, 2]),
        (["a", "A"], ["A", "a"]),
        (["01", "1"], ["01", "1"]),
        (["None", "Some"], ["None", "Some"]),
    ],
)
def test_which_labels_are_one_class(labels, classes):
    text = "x,y\n" + "".join(f"{row}.5,{label}\n" for row, label in enumerate(labels * 3))
    assert np.unique(read(text).y).tolist() == classes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n1,5,a\n1,7,a\n2,5,b\n", "2 names, but the rows below have 3 cells"),
        ("a,b,c\n", "no rows of data"),
        ('[{"a": 1}]', "JSON"),
        (bytes(range(256)) * 9, "neither text nor"),
        ("a,b\n1.5,x\n2.5,x\n", "only the class 'x'"),
        ("a,b\n1.5,x\n2.5,y\n", "an id or a measurement"),
        ("a,b\nu,x\nv,x\nw,y\n", "no column of numbers"),
        (gzip.compress(b"a,b\n" * 99, mtime=0)[:-9], "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_used_says_why(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_counts_unpacked_bytes(monkeypatch, pack):
    monkeypatch.setattr("convexdml.tables._readers.table.MAX_TEXT_BYTES", 10**6)
    with pytest.raises(InputError, match="more than 1 MB"):
        read(pack(b"1,a\n" * 300_000))


@pytest.mark.parametrize("start", ["<0.1,<0.2,0.4,x", "<0.1,0.2,0.4,x", "a,b,c,k\n<0.1,<0.1,>9,x"])
def test_a_first_row_of_bounds_is_neither_names_nor_units(start):
    with pytest.raises(InputError, match=r"'<0\.1' is not a finite number"):
        read(f"{start}\n" + "".join(f"{k}.5,{k}.25,{k}.75,{'xy'[k % 2]}\n" for k in range(10)))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", range(1, 8))
def test_lines_do_not_depend_on_where_the_text_is_cut(monkeypatch, end, size):
    monkeypatch.setattr(delimited, "_CHARACTERS_AT_A_TIME", size)
    lines = [f"a,b{end}", end, f"1,\x0c\u20282{end}", f"3,4{end}", "5,6"]
    assert list(delimited._lines("".join(lines))) == lines
