"""Sample where a solve spends its time."""

import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

import click

from solvers.terminal import print_table

_PLACES = {"blas": "BLAS and LAPACK", "_sparsetools": "sparse products", "take": "gathering rows"}


def shares(stacks: str) -> dict[str, float]:
    """Return each place's share of the samples inside `solve`, from py-spy's raw output."""
    counts: Counter[str] = Counter()
    for stack, count in (line.rsplit(" ", 1) for line in stacks.splitlines()):
        if ";solve (" in stack:
            native = stack.rpartition(".py:")[2].lower()
            place = next((_PLACES[mark] for mark in _PLACES if mark in native), "other")
            counts[place] += int(count)
    return {place: count / counts.total() for place, count in counts.most_common()}


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("workload", nargs=-1, required=True, type=click.UNPROCESSED)
def main(workload: tuple[str, ...]) -> None:
    """Sample where a solve spends its time. WORKLOAD is such as: har --data FOLDER."""
    spy = Path(sysconfig.get_path("scripts"), "py-spy")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "stacks")
        options = ["--native", "--idle", "--rate=20", "--format=raw", f"--output={output}"]
        # py-spy can fail to reap a child that has ended well, so its output is the test.
        subprocess.run([spy, "record", *options, "--", sys.executable, "-m", "solvers", *workload])
        found = shares(output.read_text())
    print_table({"Place": place, "Share": f"{share:.0%}"} for place, share in found.items())
