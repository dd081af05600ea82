"""Files in the shapes that other programs write, and rows that are easily mistaken."""

import resource
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from convexdml import load
from convexdml.cli.readers import InputError
from tests.cli.readers.test_text_files import csv, read

FEATURES = ["length", "width", "mass"]
ARFF_HEAD = "@relation r\n@attribute a real\n@attribute b real\n@attribute c {x,y}\n@data\n"
ARFF = ARFF_HEAD + "1.7,2,x\n3.5,4,y\n5.5,6,y\n"


@pytest.fixture
def numbers(plants):
    return plants[FEATURES].assign(kind=np.arange(48) % 3)


@pytest.mark.parametrize("row", [1, 21])
@pytest.mark.parametrize("options", [{}, {"header": 0}])
def test_a_doubled_tab_costs_no_row(numbers, row, options):
    lines = csv(numbers, sep="\t", header=False).splitlines()
    lines[row - 1] = lines[row - 1].replace("\t", "\t\t", 1)
    assert_array_equal(read("\n".join(lines), options=options).X, numbers[FEATURES])


@pytest.mark.parametrize("top", ["1.5,2.5\n" * 3, "1.5,2.5,1\n", "7.25\n"])
@pytest.mark.parametrize("options", [{}, {"header": 0}])
def test_short_rows_at_the_top_are_no_titles(numbers, top, options):
    with pytest.raises(InputError, match="row 1: there are"):
        read(top + csv(numbers, header=False), options=options)


def test_short_rows_above_the_names_are_left_out_only_when_asked(numbers):
    text = "1.5,2.5\n" * 3 + csv(numbers)
    with pytest.raises(InputError, match="row 1: there are 2 cells"):
        read(text)
    assert len(read(text, options={"header": 4}).X) == 48


@pytest.mark.parametrize("title", ["Spring survey 2020", "Rows,48", "Rows,48,,", "# 48,3"])
def test_a_title_above_a_table_without_names_is_left_out(numbers, title):
    assert len(read(f"{title}\n" + csv(numbers, header=False)).X) == 48


@pytest.mark.parametrize(
    ("first", "is_header"),
    [("2010,2020,kind", True), ("a,y,kind", True), ("2.5,0.25,rare", False), ("2.5,?,a", False)],
)
def test_a_first_row_over_two_columns_of_numbers(plants, first, is_header):
    frame = plants[["length", "width"]].assign(kind=np.resize(["a", "b"], 48))
    dataset = read(f"{first}\n" + csv(frame, header=False), missing="impute")
    assert len(dataset.X) == 49 - is_header


@pytest.mark.parametrize("options", [{}, {"header": 1}])
@pytest.mark.parametrize(
    "rows",
    [
        "c\tc\tc\td\n\t\t\tclass",
        "continuous\tcontinuous\tcontinuous\talba rosa viola\n\t\t\tclass",
        "c\tc\tc\td\n\t\tweight",
        "c\tc\tc\td\n\t\t\t",
    ],
)
def test_oranges_types_and_roles_are_not_data(plants, rows, options):
    text = csv(plants[[*FEATURES, "species"]], sep="\t").replace("\n", f"\n{rows}\n", 1)
    dataset = read(text, options=options, missing="impute")
    assert_array_equal(dataset.X, plants[FEATURES])
    assert dataset.y.tolist() == plants["species"].to_list()


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize(
    "name", [str, "Fiat {}".format, lambda row: f"gene{row // 2}"], ids=["1", "text", "repeats"]
)
def test_rs_header_has_no_name_for_the_row_names(plants, separator, name):
    frame = plants[[*FEATURES, "species"]].rename(index=name)
    dataset = read(csv(frame, sep=separator, index=True, index_label=False, quoting=2), "species")
    assert dataset.schema.features == FEATURES
    assert_array_equal(dataset.X, plants[FEATURES])


def test_a_header_that_lacks_its_last_name_does_not_shift_the_others(plants):
    with pytest.raises(InputError, match="3 names, but the rows below have 4"):
        read(csv(plants[["mass", "length", "width", "species"]]).replace(",species", ""))


@pytest.mark.parametrize("name", ["Na", "Nan", "Null"])
def test_a_name_is_not_a_missing_label(plants, name):
    plants["species"] = np.resize([name, "K", "Cl"], 48)
    assert set(read(csv(plants)).y) == {name, "K", "Cl"}


def test_an_option_keeps_the_class_na_and_the_model_remembers_it(plants, run):
    plants.assign(species=np.resize(["NA", "EU", "AS"], 48)).to_csv("d.csv", index=False)
    fit = "fit d.csv --label species --method gmml -o m"
    assert "add --keep-label 'NA'" in run(fit, 2)
    classes = {"AS": 16, "EU": 16, "NA": 16}
    assert run(f"{fit} --keep-label NA --missing drop --json")["data"]["classes"] == classes
    assert run("evaluate m d.csv --json")["data"]["classes"] == classes
    run(f"{fit} --missing drop")
    assert run("evaluate m d.csv --keep-label NA --json")["data"]["classes"] == classes


@pytest.mark.parametrize("spell", [str, "{}.99".format, "{},5".format, "${:,}".format])
def test_a_price_as_the_label_is_a_number(run, spell):
    rng = np.random.default_rng(0)
    prices = 500 * np.round(rng.lognormal(4, 0.4, 400)).astype(int)
    frame = pd.DataFrame(rng.normal(size=(400, 3)), columns=FEATURES)
    frame.assign(price=list(map(spell, prices))).to_csv("d.csv", index=False)
    line = "fit d.csv --label price"
    assert f"'price', a number from {prices.min():,}" in run(f"{line} --dry-run")
    assert "--classes" in run(f"{line} --method gmml -o m", 2)
    assert f"{len(set(prices))} classes" in run(f"{line} --classes --method gmml -o m")


@pytest.mark.parametrize(
    "text",
    [
        ARFF.replace("real", "integer"),
        ARFF.replace(" ", "\t").replace("\n@", "\n\t@"),
        ARFF_HEAD + "1.7\t2\tx\n3.5\t4\t'y'\n5.5 ,\t6  y\n",
        ARFF.replace("\n", " % it's a note\n"),
        ARFF.replace("c {x,y}", "c{x,y}%note"),
        ARFF.replace("@relation r", "@relation two words").replace(" a ", " 'a %' "),
        ARFF.replace("a real", "a real [0, 1]")
        .replace("b real", "b integer[1,9]")
        .replace("@data", "@inputs a, b\n@outputs c\n@data"),
        ARFF_HEAD + "{0 1.7, 1 2} % note\n{0 3.5,1\t4,2 y}\n{0 5.5,1 6,2 y}\n",
        ARFF_HEAD + "{0 1.7,1 2}\n3.5,4,y\n5.5,6,y\n",
    ],
    ids=["integer", "tabs", "data", "comments", "nominal", "names", "KEEL", "sparse", "mixed"],
)
def test_a_dialect_of_arff_gives_the_same_rows(text):
    dataset = read(text)
    assert scipy.sparse.csr_array(dataset.X).toarray().tolist() == [[1.7, 2], [3.5, 4], [5.5, 6]]
    assert dataset.y.tolist() == ["x", "y", "y"]


@pytest.mark.parametrize(("row", "cause"), [("1,2", "format in line 9"), ("1,2,5%", "5% .* 9")])
def test_a_faulty_row_of_arff_is_named(row, cause):
    with pytest.raises(InputError, match=f"not valid ARFF.*{cause}"):
        read(ARFF + row)


def write_sparse_arff(X, y, kind="numeric"):
    head = "".join(f"@attribute w{j} {kind}\n" for j in range(X.shape[1]))
    lines = (
        ",".join([*map("{} {:g}".format, columns, values), f"{X.shape[1]} {label}"])
        for columns, values, label in zip(X.tolil().rows, X.tolil().data, y, strict=True)
    )
    rows = "".join(f"{{{line}}}\n" for line in lines)
    return f"@relation r\n{head}@attribute class {{0,1,2}}\n@data\n{rows}"


@pytest.mark.parametrize("kind", ["numeric", "{0,1}"])
def test_sparse_arff_stays_sparse(kind):
    X = scipy.sparse.csr_array(np.random.default_rng(0).random((4000, 500)) < 0.002, dtype=float)
    text = write_sparse_arff(X, np.arange(4000) % 3, kind)
    read(ARFF)
    tracemalloc.start()
    try:
        dataset = read(text, "class")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (dataset.X != X).nnz == 0
    assert dataset.y.tolist() == [row % 3 for row in range(4000)]
    assert peak < 8 * 4000 * 500 / 2


def test_sparse_arff_keeps_its_names_through_every_command(numbers, run):
    X = scipy.sparse.csr_array(numbers[FEATURES].to_numpy().round(1))
    Path("a").write_text(write_sparse_arff(X, numbers["kind"]))
    facts = run("fit a --label class --ignore w2 --method lmnn -o m --json")
    assert facts["data"]["features"] == ["w0", "w1"]
    run("transform m a -o out.parquet")
    out = pd.read_parquet("out.parquet")
    assert_array_equal(out[["w2", "class"]], np.c_[X.toarray()[:, 2], numbers["kind"]])
    assert_allclose(out.iloc[:, 2:], load("m").transform(X[:, :2]))
    assert run("evaluate m a --json")["is_training_data"]
    run("verify m a")


@pytest.mark.parametrize(
    "arrays",
    [
        lambda X, y: {"X": X, "y": y},
        lambda X, y: {"X": X, "Y": y[:, None].astype(float), "about": {"year": 2020}},
        lambda X, y: {"fea": X, "gnd": y[:, None].astype(np.uint8), "other": np.eye(2)},
        lambda X, y: {"fea": scipy.sparse.csc_array(X), "gnd": y},
        lambda X, y: {"X": X.T, "y": y},
        lambda X, y: {"data": X, "labels": y.astype(str).astype(object)},
    ],
    ids=["X and y", "X and Y", "fea and gnd", "sparse", "samples as columns", "cells of text"],
)
def test_matlab_files(numbers, run, arrays):
    X, y = numbers[FEATURES].to_numpy(), numbers["kind"].to_numpy()
    scipy.io.savemat("d.mat", arrays(X, y), do_compression=True)
    facts = run("fit d.mat --method gmml -o m --json")
    assert facts["data"]["classes"] == {"0": 16, "1": 16, "2": 16}
    run("transform m d.mat -o out.npy")
    assert_allclose(np.load("out.npy"), load("m").transform(X))


def test_matlabs_hdf5_format_says_how_to_save():
    with pytest.raises(InputError, match="-v7"):
        read(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))


@pytest.mark.parametrize("index", [2**31, 2**70])
def test_an_svmlight_index_that_is_too_large_is_named(index):
    with pytest.raises(InputError, match=f"row 2: the feature index {index} is above"):
        read(f"1 1:0.5 2147483647:1\n2 1:0.5 {index}:1\n")


@pytest.mark.parametrize(
    "line",
    [
        *(f"transform m plants.csv -o out.{end}" for end in ("xlsx", "csv", "parquet", "npy")),
        "fit plants.csv --label species --method lmnn -o out.cdml",
    ],
)
def test_a_full_disk_is_told_with_the_name_and_leaves_nothing(fitted, run, monkeypatch, line):
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    # Under this limit a write fails as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        output = run(line, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.endswith(f"Error: {line.split()[-1]}: File too large.\n")
    assert set(Path().iterdir()) == before
