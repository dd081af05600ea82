"""The panel and the adapter's benchmark print their time as a ratio to their peer's."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

from solvers.accuracy import panel, retrieval


def fake_clock(*seconds):
    readings = iter(seconds)
    return lambda job: (next(readings), job())


def test_the_panel_compares_the_kernel_search_with_the_svm(monkeypatch):
    def untrained(seconds):
        return lambda split: panel.Fit(lambda rows: rows, seconds)

    monkeypatch.setitem(panel.METHODS, "kernel-knn", untrained(7.0))
    monkeypatch.setitem(panel.METHODS, "svm", untrained(2.0))
    run = CliRunner().invoke(panel.main, "--set wine --method kernel-knn --method svm")
    assert run.output.endswith("kernel-knn takes 3.5 times as long as svm.\n")


@pytest.mark.filterwarnings("ignore:No clear gain")
def test_the_adapter_is_compared_with_adam(monkeypatch, tmp_path):
    rng, numbers = np.random.default_rng(0), np.arange(100)
    documents = rng.normal(size=(100, 8))
    np.savez(
        tmp_path / "noisy.npz",
        Q=documents + rng.normal(size=(100, 8)) * [2, 2, *[0.2] * 6],
        D=documents,
        qrels=np.c_[numbers, numbers],
        query_is_test=numbers >= 80,
        query_group=numbers,
    )
    monkeypatch.setattr(retrieval, "FORMS", {"both sides": retrieval.FORMS["both sides"]})
    monkeypatch.setattr(retrieval, "timed", fake_clock(2.0, 5.0))
    run = CliRunner().invoke(retrieval.quality, ["--data", str(tmp_path)])
    assert re.search(r"Our time over Adam's, both sides +\| 2\.5 ", run.output)
