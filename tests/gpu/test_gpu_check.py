import re
import sys

import pytest

from convexdml import _cuda
from solvers import gpu_check
from tests.gpu.family import FAMILY, X


@pytest.fixture
def small_check(simulated_cuda, monkeypatch):
    monkeypatch.setattr(_cuda, "card_name", lambda device: "a simulated card")
    monkeypatch.setattr(gpu_check, "run_tests", lambda: True)
    monkeypatch.setattr(gpu_check, "_CPU_SECONDS", 0.2)
    monkeypatch.setattr(gpu_check, "generate", lambda *sizes: FAMILY["mdml-CSFN"](X))


@pytest.mark.usefixtures("small_check")
def test_simulated_check_prints_each_comparison(capsys):
    assert gpu_check.main([]) == 0
    output = capsys.readouterr().out
    assert output.count("objectives differ by") == 6
    assert len(re.findall(r"float(32|64): \d+ iterations take", output)) == 4


@pytest.mark.usefixtures("small_check")
def test_simulated_check_fails_with_the_tests(monkeypatch):
    monkeypatch.setattr(gpu_check, "run_tests", lambda: False)
    monkeypatch.setattr(gpu_check, "compare_solvers", lambda device: True)
    monkeypatch.setattr(gpu_check, "compare_times", lambda *arguments: None)
    assert gpu_check.main([]) == 1


def test_without_cupy_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert gpu_check.main([]) == 2
    assert "cuda12" in capsys.readouterr().err
