"""Raw tables with categories and gaps."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from convexdml import MetricLearnerCV, load, predict
from solvers.measure import in_own_process, peak_gigabytes, timed
from solvers.terminal import Row, data_option, file_argument, print_table

LABELS = {
    "credit.csv": "Status",
    "attrition.csv": "Attrition",
    "hmda.csv.gz": "deny",
    "email.csv.gz": "spam",
    "nmes.csv.gz": "health",
}
TARGETS = {
    "concrete.csv": "compressive_strength",
    "sacramento.csv": "price",
    "ames.csv.gz": "Sale_Price",
    "saratoga.csv.gz": "price",
    "wage.csv.gz": "wage",
    "hotel.csv.gz": "avg_price_per_room",
}
METHODS = ("plain", "linear", "auto", "boosting", "catboost")
# The command reports its own peak, since a child's counts that of its parent at the fork.
_MEASURED = """import sys
from convexdml.cli import main
from solvers.measure import peak_gigabytes
try:
    main(sys.argv[1:])
finally:
    print(peak_gigabytes())"""


def _read(path: Path, target: str) -> tuple[pd.DataFrame, Any]:
    table = pd.read_csv(path)
    return table.drop(columns=target), table[target].to_numpy()


def _model(method: str, X: pd.DataFrame, is_number: bool) -> Any:
    voter = KNeighborsRegressor(10) if is_number else KNeighborsClassifier(25)
    if method in ("linear", "auto"):
        return make_pipeline(MetricLearnerCV(kernel=method, random_state=0), voter)
    if method == "catboost":
        import catboost

        words = X.select_dtypes(exclude="number").columns.tolist()
        kind = catboost.CatBoostRegressor if is_number else catboost.CatBoostClassifier
        filled = FunctionTransformer(lambda table: table.fillna(dict.fromkeys(words, "")))
        quiet = {"verbose": 0, "allow_writing_files": False}
        return make_pipeline(filled, kind(cat_features=words, thread_count=1, **quiet))
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    trees = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
    return make_pipeline(encoder, voter if method == "plain" else trees(random_state=0))


@click.group()
def main() -> None:
    """Measure the scores and ranges on raw tables, the verdict, or a large fit or search."""


@main.command()
@data_option
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True)
def scores(data: Path, methods: tuple[str, ...]) -> None:
    """Fit to two thirds of each table. Print the ROC area or R2 on the rest, and the CPU time."""
    print_table(_score_rows(data, methods or METHODS))


def _score_rows(folder: Path, methods: tuple[str, ...]) -> Iterator[Row]:
    seconds = dict.fromkeys(methods, 0.0)
    for title, tables in (("ROC area", LABELS), ("R2", TARGETS)):
        rows = []
        for name, target in tables.items():
            X, y = _read(folder / name, target)
            cut, row = 2 * len(y) // 3, {}
            for method in methods:
                model, started = _model(method, X, tables is TARGETS), time.process_time()
                model.fit(X[:cut], y[:cut])
                seconds[method] += time.process_time() - started
                row[method] = _score(model, X[cut:], y[cut:], tables is TARGETS)
            rows.append(row)
            yield {"Table": f"{name.partition('.')[0]:<13}", **row}
        yield {"Table": f"Mean {title}", **{m: np.mean([r[m] for r in rows]) for m in methods}}
    yield {"Table": "CPU seconds", **{method: f"{each:.0f}" for method, each in seconds.items()}}


def _score(model: Any, X: pd.DataFrame, y: Any, is_number: bool) -> float:
    """Return R2, or the mean ROC area of each class against the others."""
    if is_number:
        return float(r2_score(y, model.predict(X)))
    return float(roc_auc_score(y[:, None] == np.unique(y), model.predict_proba(X)))


@main.command()
@data_option
def ranges(data: Path) -> None:
    """Print the share of each table's test rows that the 90% range of `predict` holds."""
    rows = [{"Table": name, **_coverage(*_read(data / name, y))} for name, y in TARGETS.items()]
    means = {key: np.mean([row[key] for row in rows]) for key in ("Covered", "Width / deviation")}
    print_table([*rows, {"Table": "Mean", **means}])


def _coverage(X: pd.DataFrame, y: Any) -> dict[str, Any]:
    cut = 2 * len(y) // 3
    model = MetricLearnerCV(random_state=0).fit(X[:cut], y[:cut])
    found = predict(model, X[cut:], X[:cut], y[:cut])
    is_covered = (found.low <= y[cut:]) & (y[cut:] <= found.high)
    width = (found.high - found.low).mean() / y.std()
    return {"Covered": is_covered.mean(), "Width / deviation": width}


@main.command()
def large() -> None:
    """Fit a generated table of 50 mixed columns, with 10,000 rows and with 100,000."""
    print_table(in_own_process(_fit_large, n_rows) for n_rows in (10_000, 100_000))


def _fit_large(n_rows: int) -> Row:
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(n_rows, 35)) * np.geomspace(1, 1e4, 35)
    levels = rng.integers(np.arange(3, 18), size=(n_rows, 15))
    y = np.sin(numbers[:, 0]) + (levels[:, 0] == 1) + rng.normal(0, 0.3, n_rows)
    numbers[rng.random(numbers.shape) < 0.01] = np.nan
    words = pd.DataFrame(levels).map("level {}".format).add_prefix("kind ")
    X = pd.DataFrame(numbers).add_prefix("size ").join(words)
    started = time.process_time()
    model = MetricLearnerCV(random_state=0, verbose=True).fit(X, y)
    seconds = f"{time.process_time() - started:.0f}"
    return {"Rows": n_rows, "CPU seconds": seconds, "GB": peak_gigabytes(), "R2": model.best_score_}


@main.command()
@file_argument
@click.argument("label")
@click.option("--seeds", type=click.IntRange(1), default=40)
def honesty(path: Path, label: str, seeds: int) -> None:
    """Rank a table's columns beside three of noise, and judge it with shuffled classes."""
    X, y = _read(path, label)
    noise = {f"noise {j}": np.random.default_rng(j).normal(size=len(y)) for j in range(3)}
    model = MetricLearnerCV(random_state=0).fit(X.assign(**noise), y)
    ranked = pd.Series(model.feature_importances_, model.feature_names_in_)
    ranked = ranked.sort_values(ascending=False)
    print_table({"Column": name, "Importance": share} for name, share in ranked.items())
    shuffled = (np.random.default_rng(seed).permutation(y) for seed in range(seeds))
    fits = (MetricLearnerCV(random_state=0).fit(X, labels) for labels in shuffled)
    n_right = sum("did not help" in fit.verdict_ for fit in fits)
    click.echo(f"With shuffled labels, {n_right} of {seeds} verdicts say that it did not help.")


@main.command()
@click.option("--rows", type=click.IntRange(2000), default=100_000)
@click.option("--repeats", type=click.IntRange(1), default=3)
def search(rows: int, repeats: int) -> None:
    """Time `neighbors` and `predict` for so many generated queries and as many records.

    Each is the whole command, from its start to the written file. FAISS's flat index is given the
    mapped rows in memory. They take turns, and the figures are medians.
    """
    print_table(_searches(rows, repeats))


def _searches(rows: int, repeats: int) -> Iterator[Row]:
    for name, width in (("30 numeric columns", 30), ("20 numeric columns and a category", 20)):
        X, y = make_classification(2 * rows, width, n_informative=6, n_classes=4, random_state=0)
        table = pd.DataFrame(X.round(4)).add_prefix("x").assign(label=y)
        if width == 20:
            table = table.assign(town=[f"t{row % 9}" for row in table.index], id=table.index)
        with tempfile.TemporaryDirectory() as folder:
            yield {"Table": name, **_time_search(table, folder, repeats)}


def _time_search(table: pd.DataFrame, folder: str, repeats: int) -> Row:
    model, few, old, new, out = (
        f"{folder}/{name}" for name in ("m", *(f"{j}.csv" for j in range(4)))
    )
    half = len(table) // 2
    for path, part in ((few, table[:1000]), (old, table[:half]), (new, table[half:])):
        part.to_csv(path, index=False)
    _run_command("fit", few, "--label", "label", "-o", model)
    estimator = load(model)
    mapped = estimator.transform(table[list(estimator.feature_names_in_)]).astype(np.float32)
    lines = [(name, model, new, "--gallery", old, "-o", out) for name in ("neighbors", "predict")]
    turns = [
        [_run_faiss(mapped[:half], mapped[half:]), *(_run_command(*line) for line in lines)]
        for _ in range(repeats)
    ]
    (peer, _), *commands = np.median(turns, axis=0)
    return {"FAISS": f"{peer:.1f} s on {mapped.shape[1]} mapped columns"} | {
        line[0]: f"{seconds:.1f} s, {seconds / peer:.2f} times FAISS, {peak:.2f} GB"
        for line, (seconds, peak) in zip(lines, commands, strict=True)
    }


def _run_command(*line: str) -> tuple[float, float]:
    """Return the seconds and the gigabytes that a command takes."""
    command = [sys.executable, "-c", _MEASURED, *line]
    seconds, output = timed(lambda: subprocess.check_output(command, text=True))
    return seconds, float(output.split()[-1])


def _run_faiss(records: Any, queries: Any) -> tuple[float, float]:
    """Return the seconds of a search for as many neighbours as the command finds."""
    import faiss

    index = faiss.IndexFlatL2(records.shape[1])
    return timed(lambda: (index.add(records), index.search(queries, 5)))[0], np.nan
