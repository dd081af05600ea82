from click.testing import CliRunner

from solvers.__main__ import main


def test_the_small_workload_needs_no_data_folder_and_ends_certified():
    run = CliRunner().invoke(main, ["small", "--regularizer", "CLDD"])
    report = {line[:12].strip(): line[13:] for line in run.output.splitlines()}
    assert report["status"].startswith("optimal")
    assert float(report["gap"]) <= 1e-6
    assert {"time", "peak memory", "objective"} <= report.keys()


def test_a_missing_data_file_is_named(tmp_path):
    run = CliRunner().invoke(main, ["har", "--data", str(tmp_path)])
    assert run.exit_code == 1
    assert "har.npz" in run.output
