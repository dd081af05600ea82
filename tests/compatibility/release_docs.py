"""The examples in the last release's docs still run: ``make test-release``.

They are read from the repository's history. What they print may have changed with a default.
"""

import subprocess

import pytest

from tests.test_docs import ROOT, run_examples

RELEASE = "4d87ab9"  # Version 0.2.0.


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


FILES = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").split()


@pytest.mark.parametrize("page", [name for name in FILES if name.endswith(".md")])
def test_the_examples_of_the_release_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    run_examples(git("show", f"{RELEASE}:{page}"), ROOT / page)
