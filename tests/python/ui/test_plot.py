import math
import sys

import pytest

from support.chart_searches import LONG_NAME
from waypost import tune
from waypost._util.errors import UsageError, WaypostError

# The group lets these tests share their searches with the page's.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def trace(figure, name):
    return next(each for each in figure.data if each.name == name)


def trials_in(figure, name):
    found = (each.customdata for each in figure.data if each.name == name)
    return {trial for trials in found for trial in trials} - {None}


def ticks_of(axis):
    return [text.replace("<br>", "") for text in axis.ticktext]


def test_history_has_each_value_and_the_best_so_far(searched):
    grid = searched("tabular")
    losses = [result.metrics["loss"] for result in grid]
    figure = grid.plot("history")
    assert list(trace(figure, "finished").y) == losses
    line = trace(figure, "best so far")
    assert list(line.y) == [min(losses[: trial + 1]) for trial in line.x]
    assert (line.x[0], line.x[-1]) == (0, 59)
    assert trace(figure, "best").y == (grid.get_best_result().metrics["loss"],)
    assert "plotly" in figure._repr_html_()


def test_a_metric_without_a_direction_has_no_best_so_far(searched):
    figure = searched("tabular").plot("history", metric=["size", "time_total_s"])
    assert len(trials_in(figure, "finished")) == 60
    assert "best so far" not in {each.name for each in figure.data}
    assert figure.layout.yaxis2.title.text == "time_total_s"


def test_slices_have_log_axes_and_categories_in_order(searched):
    """After optuna-dashboard#576, and optuna#2569, which sorted numbers as text."""
    grid = searched("tabular")
    figure = grid.plot("slices", params=["lr", "depth", "optimizer", "rows"])
    assert (figure.layout.xaxis.type, figure.layout.xaxis4.type) == ("log", "linear")
    assert list(figure.data[0].x) == [result.config["lr"] for result in grid]
    assert ticks_of(figure.layout.xaxis2) == ["-1", "2", "10", "None"]
    assert ticks_of(figure.layout.xaxis3) == [LONG_NAME, "sgd"]


def test_a_line_in_parallel_keeps_its_own_values_and_passes_a_missing_one(searched):
    """After optuna#1809 and #3372, where a conditional parameter mixed up or dropped trials."""
    grid = searched("conditional")
    figure = grid.plot("parallel", params=["model/c", "model/trees"])
    lines = [each for each in figure.data if each.mode == "lines"]
    ticks = [{a.text: a.y for a in figure.layout.annotations if a.x == x} for x in range(3)]
    points = {
        (trial, x): y for t in lines for trial, x, y in zip(t.customdata, t.x, t.y, strict=True)
    }
    c, trees, _ = ticks
    for index, result in enumerate(grid):
        model = result.config["model"]
        if model["kind"] == "svm":
            height = c["1"] + (c["10"] - c["1"]) * math.log10(model["c"])
            expected = [height, trees["not set"]]
        else:
            height = trees["100"] + (trees["200"] - trees["100"]) * (model["trees"] / 100 - 1)
            expected = [c["not set"], height]
        assert [points[index, 0], points[index, 1]] == pytest.approx(expected, abs=2e-3)
        assert 0 <= points[index, 2] <= 1


def test_the_front_is_the_apis_and_no_trial_that_breaks_a_constraint_leads(searched):
    """After optuna#4793 and #4829, where charts took no notice of constraints."""
    grid = searched("two_objectives")
    figure = grid.plot("pareto")
    front = [(each.metrics["accuracy"], each.metrics["size"]) for each in grid.pareto_front()]
    marked = trace(figure, "Pareto front")
    assert sorted(zip(marked.x, marked.y, strict=True)) == sorted(front)
    slow = {i for i, result in enumerate(grid) if result.metrics["latency"] > 2}
    assert slow
    assert trials_in(figure, "breaks a constraint") == slow
    best = trace(grid.plot("history", metric="accuracy"), "best so far").y[-1]
    assert best == max(front)[0] < max(result.metrics["accuracy"] for result in grid)
    surface = grid.plot("contour").data[0]
    assert len(surface.z) == len(grid) - len(slow)


def test_importances_are_the_apis(searched):
    grid = searched("tabular")
    figure = grid.plot("importances")
    shares = dict(zip(figure.layout.yaxis.ticktext, figure.data[0].x, strict=True))
    assert shares == pytest.approx(grid.importances())
    assert list(shares)[-1] == "lr"


def test_curves_have_every_report_of_each_metric(searched):
    grid = searched("diverged")
    figure = grid.plot("curves", metric=["loss", "accuracy"])
    for axis, metric in {"y": "loss", "y2": "accuracy"}.items():
        lines = [each for each in figure.data if (each.mode, each.yaxis) == ("lines", axis)]
        points = {(t, x): y for e in lines for t, x, y in zip(e.customdata, e.x, e.y, strict=True)}
        for index, result in enumerate(grid):
            values = list(result.metrics_dataframe[metric])
            drawn = [points[index, step] for step in range(1, len(values) + 1)]
            assert drawn == pytest.approx(values, nan_ok=True)
    assert figure.layout.yaxis.autorangeoptions.clipmax < 1.5


def test_diverged_and_stopped_trials_are_told_apart(searched):
    figure = searched("diverged").plot("history")
    off_scale = trace(figure, "off the scale")
    assert dict(zip(off_scale.customdata, off_scale.text, strict=True)) == {0: "1e+12", 1: "NaN"}
    assert max(y for each in figure.data for y in each.y) < 2
    stopped = trace(figure, "stopped early")
    assert 8 in stopped.customdata
    assert stopped.marker.symbol != trace(figure, "finished").marker.symbol
    assert "the scheduler" in stopped.hovertext[0]


@pytest.mark.parametrize(
    ("mode", "values", "off_scale"),
    [
        ("min", [1, 2, 3, 4, 9], []),
        ("min", [0.10, 0.101, 0.5], []),
        ("min", [0, 0, 0, 0, 1], []),
        ("min", [1e-8, 1e-6, 1e-4, 1e-2, 1], []),
        ("max", [0.10, 0.101, 0.102, 0.103, 0.99], []),
        ("max", [0.97, 0.971, 0.975, 0.98, 0.1], [4]),
        ("min", [1, 1.2, 1.4, 1.6, 1.7, 1.8, 1.9, 2, 9, 50, 400], [9, 10]),
        ("min", [-1e308, 1, 1e308, math.inf, -math.inf], [3, 4]),
    ],
)
def test_only_extreme_poor_values_leave_the_scale(mode, values, off_scale, fit):
    space = {"y": tune.grid_search(values)}
    grid = fit(lambda config: config, space, metric="y", mode=mode, reuse_actors=True, verbose=0)
    figure = grid.plot("history")
    assert trials_in(figure, "off the scale") == set(off_scale)
    assert all(math.isfinite(y) for each in figure.data for y in each.y)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("slice", {}, "no chart 'slice'. Did you mean 'slices'"),
        (None, {}, "There are: 'history', 'curves'"),
        ("history", {"metric": "los"}, "no numeric metric 'los'. Did you mean 'loss'"),
        ("history", {"metric": 3}, "a metric's name, or a list"),
        ("history", {"metric": []}, "takes 1 to 8 metrics, but was given 0"),
        ("history", {"params": "lr"}, "takes no parameters"),
        ("slices", {"params": ["dept"]}, "no varying parameter 'dept'. Did you mean 'depth'"),
        ("slices", {"metric": ["loss", "size"]}, "takes 1 metric,"),
        ("contour", {"params": ["lr"]}, "takes 2 parameters"),
        ("contour", {"params": ["lr", "lr"]}, "each parameter once"),
        ("pareto", {}, "needs a search with several objectives"),
    ],
)
def test_bad_arguments_are_explained(kind, options, message, searched):
    with pytest.raises(UsageError, match=message):
        searched("tabular").plot(kind, **options)


def test_a_chart_that_cannot_be_drawn_says_why(searched, fit, monkeypatch):
    with pytest.raises(WaypostError, match="No trial has both parameters"):
        searched("conditional").plot("contour", params=["model/c", "model/trees"])
    with pytest.raises(WaypostError, match="needs 2 or more parameters"):
        searched("diverged").plot("contour", metric="accuracy")
    with pytest.raises(WaypostError, match="No trial has reported a number"):
        fit(lambda config: None).plot("curves")
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(WaypostError, match="pip install plotly"):
        searched("tabular").plot("history")


def test_many_diverged_trials_neither_flatten_the_curves_nor_look_good(fit, pickled_by_value):
    def train(config):
        for epoch in range(1, 4):
            loss = config["growth"] ** epoch
            tune.report({"loss": loss, "acc": 1 / (1 + loss), "decay": config["decay"]})

    growths = [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 2, 3, 4, 5, math.nan]
    space = {"growth": tune.grid_search(growths), "decay": tune.choice([0, 1e-4, 1e-2])}
    results = fit(train, space, metric="loss", mode="min", reuse_actors=True, seed=0)
    assert results.plot("curves").layout.yaxis.autorangeoptions.clipmax < 1
    traces = {trace.name: trace for trace in results.plot("history", metric="acc").data}
    assert traces["off the scale"].y[0] < min(traces["finished"].y)
    assert "off scale" in [each.text for each in results.plot("parallel").layout.annotations]
    slices = results.plot("slices", params=["decay", "growth"]).layout
    assert slices.xaxis.ticktext == ("0", "0.0001", "0.01")
    assert (slices.yaxis.title.text, slices.yaxis2.title.text) == ("loss", "")


def test_a_front_on_other_axes_says_whose_it_is(searched):
    results = searched("two_objectives")
    assert results.plot("pareto").layout.title.text is None
    first, second = (name for name, _ in results._results.objectives())
    title = results.plot("pareto", metric=[first, "latency"]).layout.title.text
    assert title == f"The front is that of {first}, {second}."
