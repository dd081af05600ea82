import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from convexdml import LMNN, load
from convexdml.solvers._driver.incumbent import Incumbent

FIT = "fit plants.csv --label species --method lmnn"
TEXTS = ["=1+1", "@SUM(A1)", "+cmd", "-5", "007", "two\rlines", "http://localhost/"]
STALLS_WHILE_WRITING = """
import sys
import numpy as np
from convexdml.cli import main

def stall(*args, **kwargs):
    print("writing", flush=True)
    sys.stdin.read()

np.lib.format.write_array = stall
main()
"""


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=False, text=True, **options)


@pytest.mark.parametrize("command", ["", "fit", "transform", "evaluate", "verify"])
def test_help_has_examples(run, command):
    assert f"Examples:\n    convexdml {command}" in run(f"{command} --help")


def test_help_loads_no_numerical_library():
    code = "import sys, convexdml.cli; print(*sys.modules)"
    loaded = python(code, capture_output=True).stdout.split()
    assert "click" in loaded
    assert not {"numpy", "pandas", "jinja2", "tqdm"} & set(loaded)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT, "-o MODEL"),
        (f"{FIT} -o ./plants.csv", "would overwrite"),
        (f"{FIT} -o results.xlsx", "named like a data file"),
        (f"{FIT} -o absent/m", "Cannot write"),
        (f"{FIT} -o new --report new", "would overwrite"),
        (f"{FIT} -o m --set colour=red", "n_neighbors"),
        (f"{FIT} -o m --device tpu", "device must be"),
        (f"{FIT} -o m --encoding klingon", "is unknown"),
        (f"{FIT} -o m --header 999", "past the end"),
        (f"{FIT} -o m --group plot", "--group 'plot' is not a column"),
        (f"{FIT} -o m --pairs plants.csv", "only one of"),
        ("fit plants.csv -o m", "--label COLUMN"),
        ("fit plants.csv --label kind -o m", "The columns are 'id', 'site'"),
        ("transform m plants.csv -o plants.csv", "would overwrite"),
        ("transform m plants.csv -o out.doc", "must end in"),
        ("transform plants.csv m -o out.csv", "plants.csv"),
    ],
)
def test_a_mistake_is_told_before_any_fit_and_changes_no_file(
    fitted, run, monkeypatch, line, message
):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(LMNN, "fit", lambda *_: pytest.fail("The fit began."))
    assert message in run(line, 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_link_to_the_input_is_not_written_through(fitted, run):
    Path("link").symlink_to("plants.csv")
    assert "would overwrite" in run(f"{FIT} -o link", 2)


def test_ctrl_c_inside_the_solver_keeps_the_earlier_model(fitted, run, monkeypatch):
    before = Path("m").read_bytes()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(Incumbent, "offer", lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        assert "Interrupted" in run(f"{FIT} -o m", 130)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert Path("m").read_bytes() == before


def test_killing_fit_while_it_writes_leaves_the_earlier_model_whole(fitted, run):
    before = Path("m").read_bytes()
    command = [sys.executable, "-c", STALLS_WHILE_WRITING, *f"{FIT} -o m --json".split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"writing"
        process.kill()
    assert len(list(Path().glob(".m.*.tmp"))) == 1
    assert Path("m").read_bytes() == before
    assert "Verdict: passed" in run("verify m plants.csv")


def test_an_unexpected_error_is_one_message(fitted, run, monkeypatch):
    monkeypatch.setattr(LMNN, "fit", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in run(f"{FIT} -o m", 4)


def test_a_closed_pipe_does_not_cost_the_model(plants):
    plants.to_csv("plants.csv", index=False)
    reader, writer = os.pipe()
    os.close(reader)
    code = f"from convexdml.cli import main; main('{FIT} -o m'.split())"
    done = python(code, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
    assert load("m").result_.status == "optimal"


def test_names_are_neither_markup_nor_commands_to_the_terminal(plants, run):
    plants.rename(columns={"site": "[/red]\x1b[2J"}).to_csv("\x1b[1m.csv", index=False)
    for label, code in (("species", 0), ("absent", 2)):
        output = run(["fit", "\x1b[1m.csv", "--label", label, "--dry-run"], code)
        assert r"[/red]\x1b[2J" in output
        assert "\x1b" not in output


@pytest.mark.parametrize(
    ("name", "read", "mark"),
    [
        ("out.csv", lambda name: pd.read_csv(name, dtype=str), "'"),
        ("out.xlsx", lambda name: pd.read_excel(name, engine="calamine", dtype=object), ""),
        ("out.parquet", pd.read_parquet, ""),
    ],
)
def test_written_text_stays_text(plants, fitted, run, name, read, mark):
    plants[: len(TEXTS)].assign(**{"=note": TEXTS}).to_csv("new.csv", index=False, quoting=1)
    run(f"transform m new.csv -o {name}")
    expected = [mark + text for text in TEXTS[:3]] + TEXTS[3:]
    assert read(name)[f"{mark}=note"].to_list() == expected
