import pytest

from waypost import tune

NOTEBOOK = """
from waypost import tune

def train(config):
    for step in range(3):
        tune.report({"loss": 1 / (step + 1)})

results = tune.Tuner(
    train,
    param_space={"label": tune.grid_search(["<b>x</b>", "y"])},
    tune_config=tune.TuneConfig("min", "loss"),
    run_config=tune.RunConfig("run", ".", progress_reporter=REPORTER),
).fit()
"""


@pytest.mark.slow
@pytest.mark.parametrize("reporter", ["None", "tune.JupyterNotebookReporter()"])
def test_a_notebook_has_one_table_that_updates_itself(reporter, tmp_path):
    import nbformat
    from nbclient import NotebookClient
    from traitlets.config import Config

    cell = nbformat.v4.new_code_cell(NOTEBOOK.replace("REPORTER", reporter))
    over_files = Config({"KernelManager": {"transport": "ipc", "ip": str(tmp_path / "kernel")}})
    notebook = nbformat.v4.new_notebook(cells=[cell])
    NotebookClient(notebook, config=over_files).execute(cwd=str(tmp_path))
    (page,) = [each.data["text/html"] for each in cell.outputs if "data" in each]
    assert "<td>&lt;b&gt;x&lt;/b&gt;</td>" in page
    assert page.count("<td>0.333") == 2


def test_a_reporter_shows_the_chosen_columns_best_first(fit, capsys):
    reporter = tune.CLIReporter(
        metric_columns={"deep/loss": "LOSS"}, parameter_columns=["x"], sort_by_metric=True
    )
    fit(
        lambda config: {"deep": {"loss": config["x"] * 10}, "unwanted": 1},
        {"x": tune.grid_search([3, 1, 2])},
        metric="deep/loss",
        mode="min",
        progress_reporter=reporter,
    )
    last = capsys.readouterr().out.split("== Status ==")[-1].splitlines()
    assert "Number of trials: 3/3 (3 TERMINATED)" in last
    assert last[3].split() == ["Trial", "name", "status", "x", "LOSS"]
    assert [line.split()[2:] for line in last[5:8]] == [["1", "10"], ["2", "20"], ["3", "30"]]
