"""Sample where a solve spends its time: ``python -m solvers.blas_share har --data FOLDER``."""

import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

_PLACES = {"blas": "BLAS and LAPACK", "_sparsetools": "sparse products", "take": "gathering rows"}


def shares(stacks: str) -> dict[str, float]:
    """Return each place's share of the samples inside `solve`, from py-spy's raw output."""
    counts: Counter[str] = Counter()
    for stack, count in (line.rsplit(" ", 1) for line in stacks.splitlines()):
        if ";solve (" in stack:
            native = stack.rpartition(".py:")[2].lower()
            counts[next((_PLACES[mark] for mark in _PLACES if mark in native), "other")] += int(
                count
            )
    return {place: count / counts.total() for place, count in counts.most_common()}


def main(arguments: list[str]) -> None:
    """Run ``python -m solvers`` with these arguments under py-spy, and print the shares."""
    spy = Path(sysconfig.get_path("scripts"), "py-spy")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "stacks")
        options = [
            "record",
            "--native",
            "--idle",
            "--rate",
            "20",
            "--format",
            "raw",
            "-o",
            str(output),
        ]
        # py-spy can fail to reap a child that has ended well, so its output is the test.
        subprocess.run([spy, *options, "--", sys.executable, "-m", "solvers", *arguments])
        for place, share in shares(output.read_text()).items():
            print(f"{place:<16} {share:.0%}")


if __name__ == "__main__":
    main(sys.argv[1:])
