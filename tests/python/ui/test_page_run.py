"""The page of a manager's run."""

import base64
import json
import subprocess
import sys

import numpy as np
import pytest

import waypost
from support.cli_helpers import complaint, printed
from support.helpers import of, wait_for
from support.manager_runs import train
from waypost._ui.page.feed import Feed


def fail_at(last):
    return lambda run, step: 1 / (last - step)


def curve_of(feed, name):
    feed._refresh()
    (column,) = (c for c in json.loads(feed.last.data)["curves"]["columns"] if c["name"] == name)
    points = np.frombuffer(base64.b64decode(column["points"]), np.float32).reshape(-1, 3)
    return points[:, 0].tolist(), points[:, 2].tolist()


def test_a_followed_curve_loses_the_reports_that_a_resume_takes_back(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, after_report=fail_at(5))
    feed = Feed(str(tmp_path))
    assert curve_of(feed, "loss")[0] == [1, 2, 3, 4, 5]
    with waypost.CheckpointManager(tmp_path) as run:
        run.track(model={"w": np.zeros(3)})
        for _ in run.steps(6):
            run.report({"loss": 7})
    assert [each[3:] for each in curve_of(feed, "loss")] == [[4, 5, 6], [0.25, 7, 7]]


def test_a_long_curve_is_spread_over_its_steps_and_keeps_its_spike(tmp_path):
    with waypost.CheckpointManager(tmp_path) as run:
        for epoch in run.steps(2):
            for batch in range(1500):
                run.report({"loss": 9 if (epoch, batch) == (1, 749) else 1})
    steps, values = curve_of(Feed(str(tmp_path)), "loss")
    assert len(steps) <= 2000
    assert (steps[values.index(9)], steps[-1]) == (1.5, 2)


def test_plot_draws_the_curves(tmp_path):
    pytest.importorskip("plotly")
    path, chart = train(tmp_path / "gpt", 4), tmp_path / "chart.html"
    printed("plot", path, "curves", "--metric", "val", "-o", chart)
    assert '"x":[2.0,4.0]' in chart.read_text()
    assert "Did you mean 'loss'?" in complaint("plot", path, "curves", "--metric", "los")


@pytest.mark.slow
def test_a_report_has_the_curves_the_checkpoints_and_the_starts(page, tmp_path):
    path = tmp_path / "gpt"
    with pytest.raises(ZeroDivisionError):
        train(path, after_report=fail_at(5))
    page.open_report(train(path))
    assert (page.text("#state"), page.text("#counts")) == ("finished", "restarted 1 time")
    assert "of 10 steps (100%)" in page.text("#progress")
    val, loss, saves = page.traces()
    assert (val["y"], loss["x"], saves["x"]) == ([5, 3, 1, 3, 5], [*range(1, 11)], [4, 6, 8, 10])
    assert page.run("return byId('chart').layout.shapes.map((each) => each.x0)") == [4, 4]
    page.show("checkpoints")
    assert page.column("val", "checkpoints") == ["5", "3", "★ 1", "3"]
    page.show("starts")
    assert page.column("outcome", "starts") == [
        "finished",
        "failed with ZeroDivisionError: division by zero",
    ]


@pytest.mark.slow
def test_runs_are_listed_beside_experiments_overlaid_and_followed(page, fit, tmp_path):
    fit(lambda config: {"loss": 0.5})
    train(tmp_path / "done", 2)
    command = [sys.executable, "-m", "waypost", "ui", str(tmp_path)]
    with waypost.CheckpointManager(tmp_path / "live") as manager:
        manager.save(of(x=1), {"loss": 3, "<b>$x</b>": 1}, step=1)
        manager.wait()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[1]
                page.open(f"{url}#/?show=done&show=live&show=run")
                assert page.column("state", "experiments") == ["finished", "live", "not running"]
                wait_for(lambda: page.legend() == ["done", "live", "run"])
                page.open(f"{url}experiments/live/")
                assert (page.text("#state"), page.texts("#chart .y2title")) == (
                    "live",
                    ["<b>$x</b>"],
                )
                manager.save(of(x=2), {"loss": 2}, step=5)
                wait_for(lambda: page.traces()[0]["x"] == [1, 5])
                page.open("about:blank")
            finally:
                server.kill()
