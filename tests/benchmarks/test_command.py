from click.testing import CliRunner

from solvers.__main__ import main
from solvers.terminal import print_table


def test_the_small_workload_needs_no_data_folder_and_ends_certified():
    run = CliRunner().invoke(main, ["small", "--regularizer", "CLDD"])
    report = dict(map(str.strip, line.split("|")[1:3]) for line in run.output.splitlines())
    assert report["status"].startswith("optimal")
    assert float(report["gap"]) <= 1e-6
    assert {"time", "peak memory", "objective"} <= report.keys()


def test_a_missing_data_file_is_named(tmp_path):
    run = CliRunner().invoke(main, ["har", "--data", str(tmp_path)])
    assert run.exit_code == 1
    assert "har.npz" in run.output


def test_every_subcommand_has_its_help():
    names = main.list_commands(None)
    assert {"fashion", "speed", "panel", "retrieval", "gpu-check"} <= set(names)
    for name in names:
        run = CliRunner().invoke(main, [name, "--help"])
        assert (run.exit_code, run.output[:6].lower()) == (0, "usage:"), name


def test_a_row_is_printed_before_the_next_is_measured(capsys):
    def rows():
        yield {"Set": "wine", "Score": 0.5}
        assert (
            capsys.readouterr().out == "| Set  | Score  |\n| ---- | ------ |\n| wine | 0.5000 |\n"
        )
        yield {"Score": 7}

    print_table(rows())
    assert capsys.readouterr().out == "|      | 7      |\n"
