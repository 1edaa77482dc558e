import json
import math
from pathlib import Path

import pytest

from support.chart_searches import LONG_NAME, MARKUP
from support.cli_helpers import complaint, printed
from support.helpers import wait_for
from waypost._charts.figure import figure_of

pytestmark = [pytest.mark.slow(seconds=40), pytest.mark.xdist_group("browser")]

KINDS = ["history", "curves", "slices", "contour", "parallel", "importances"]
# These are the labels that reach beyond the chart's edges.
CLIPPED_LABELS = """
const frame = byId("chart").getBoundingClientRect();
return [...byId("chart").querySelectorAll("text")].filter((text) => {
  const { left, right, top, bottom, width } = text.getBoundingClientRect();
  const across = Math.max(frame.left - left, right - frame.right);
  return width && Math.max(across, frame.top - top, bottom - frame.bottom) > 1;
}).map((text) => text.textContent);
"""


@pytest.fixture
def opened(page, searched):
    def open_search(name):
        page.open_report(searched(name).experiment_path)
        return searched(name)

    return open_search


def check_charts(page, grid, kinds):
    """Each is the figure that Python makes, is on the screen, and has its labels in full."""
    for kind in kinds:
        page.show(kind)
        # The page's data comes as JSON, which has null for NaN.
        figure = json.dumps(figure_of(grid._results, kind, None, None)["data"])
        expected = json.loads(figure, parse_constant=lambda word: None)
        for trace, wanted in zip(page.traces(), expected, strict=True):
            assert {key: trace.get(key) for key in wanted} == wanted
        assert page.texts("#chart .point, #chart .js-line")
        assert page.run(CLIPPED_LABELS) == []


def test_a_tabular_search_opens_on_its_history(page, opened):
    grid = opened("tabular")
    assert page.view() == "history"
    check_charts(page, grid, KINDS)


def test_labels_are_whole_and_a_log_parameter_has_a_log_axis(page, opened):
    opened("tabular")
    page.show("parallel")
    assert {LONG_NAME, "25000000", "0.001", "None"} <= set(page.texts("#chart text"))
    page.show("contour")
    page.choose("x", "lr")
    assert page.axis("xaxis")["type"] == "log"


def test_a_contours_cell_has_its_best_trial(page, opened):
    """After optuna#4733, where it had the latest."""
    grid = opened("tabular")
    page.set_address("/contour?x=optimizer&y=depth")
    losses = [result.metrics["loss"] for result in grid]
    cells = page.run("return byId('chart').calcdata[0][0].z")
    for row, depth in enumerate([-1, 2, 10, None]):
        for column, optimizer in enumerate([LONG_NAME, "sgd"]):
            wanted = {"depth": depth, "optimizer": optimizer}.items()
            best = min(each.metrics["loss"] for each in grid if wanted <= each.config.items())
            height = (best - min(losses)) / (max(losses) - min(losses))
            assert cells[row][column] == pytest.approx(height, abs=1e-3)


def test_two_trials_are_compared_and_the_address_keeps_the_view(page, opened):
    grid = opened("tabular")
    page.click_at(7, grid[7].metrics["loss"])
    wait_for(lambda: page.text("#detail-name").endswith("00007"))
    page.click("#compare")
    page.click("#best")
    configs = grid[7].config, grid.get_best_result().config
    different = {name for name in configs[0] if configs[0][name] != configs[1][name]}
    assert set(page.texts("#detail table:first-child .differs td:first-child")) == different
    page.show("slices")
    page.choose("metric", "size")
    page.filter("optimizer=sgd depth=2|none")
    page.click("#trials .head [title=lr]")

    def seen():
        return page.view(), page.rows()[:5], page.text("#detail"), page.traces()

    before = seen()
    assert {row["depth"] for row in page.rows()} == {"2", ""}
    page.open(page.browser.current_url)
    assert seen() == before
    page.set_address("/x?trial=99&metric=y&smooth=z&sort=w")
    assert (page.view(), len(page.drawn())) == ("history", 60)


def test_a_conditional_space_has_every_chart(page, opened):
    grid = opened("conditional")
    assert page.view() == "history"
    check_charts(page, grid, KINDS[2:])


def test_a_drag_over_a_missing_value_or_a_range_becomes_a_filter(page, opened):
    grid = opened("conditional")
    page.set_address("/parallel?param=model/c&param=model/trees")
    page.drag((0.05, -0.05), (0.15, -0.2))
    forests = {i for i, each in enumerate(grid) if each.config["model"]["kind"] == "forest"}
    wait_for(lambda: page.drawn() == forests)
    page.click("#clear")
    page.drag((0.9, 1.02), (1.1, 0.5))
    trees = {i: grid[i].config["model"]["trees"] for i in forests}
    wait_for(lambda: len(page.drawn()) < len(forests))
    assert page.drawn() == {i for i in forests if trees[i] >= min(map(trees.get, page.drawn()))}
    assert page.find("#filter").get_attribute("value").startswith("model/trees>=")


def test_two_objectives_open_on_the_front(page, opened):
    grid = opened("two_objectives")
    assert page.view() == "pareto"
    check_charts(page, grid, ["pareto", "history", "contour", "importances"])


def test_the_front_and_broken_constraints_are_marked(page, opened):
    grid = opened("two_objectives")
    front = {each.metrics["trial_id"] for each in grid.pareto_front()}
    assert page.text("#best") == f"★ {len(front)} trials on the Pareto front"
    assert {"Pareto front", "breaks a constraint"} <= set(page.legend())
    assert {each.removesuffix(" ★") for each in page.column("trial") if "★" in each} <= front
    assert page.column("trial")[0].endswith("★")
    page.filter("infeasible")
    assert set(page.column("status")) == {"finished, infeasible"}
    page.click("#trials .rows .row")
    assert "latency" in page.text("#detail .infeasible")


def test_trials_of_several_reports_open_on_the_curves(page, opened):
    grid = opened("diverged")
    assert page.view() == "curves"
    check_charts(page, grid, ["history", "curves", "slices", "parallel"])


def test_a_diverged_trial_does_not_flatten_the_rest_and_a_stopped_one_says_why(page, opened):
    opened("diverged")
    assert 0.1 < page.axis("yaxis")["range"][0] < page.axis("yaxis")["range"][1] < 1.5
    assert "leaves out the extremes of 1 curve" in page.text("#chart-note")
    page.click("[name=log]")
    assert page.axis("yaxis")["range"][1] < math.log10(1.5)
    page.click("[name=full]")
    assert page.axis("yaxis")["range"][1] >= 12
    assert page.traces("stopped early")[0]["line"]["dash"] == "dot"
    page.filter("status=stopped rate=1")
    page.click("#trials .rows .row")
    assert "Stopped early: the scheduler ranked it below others." in page.text("#detail")


def test_curves_are_shown_together_and_smoothed_without_bias(page, opened):
    """After tensorboard#786, where a constant grew spikes, and #610, where the start lingered."""
    opened("diverged")
    page.filter("rate=40")
    page.click("#metric-list summary")
    page.click("[name=metric][value=constant]")
    assert page.texts("#chart .ytitle, #chart .y2title") == ["loss", "constant"]

    def curves():
        lines = {each["yaxis"]: each["y"][:-1] for each in page.traces() if each["mode"] == "lines"}
        return lines["y"], lines["y2"]

    loss, constant = curves()
    page.find("[name=smooth]").send_keys("\ue010")  # The End key.
    page.settle()
    weights = [0.99**age for age in reversed(range(12))]
    mean = sum(w * value for w, value in zip(weights, loss, strict=True)) / sum(weights)
    smooth_loss, smooth_constant = curves()
    assert (smooth_loss[0], smooth_loss[-1]) == (loss[0], pytest.approx(mean))
    assert smooth_constant == constant


def test_users_text_stays_text_in_every_chart(page, opened):
    grid = opened("marked_up")

    def squeezed(texts):
        return "".join(texts).replace(" ", "")

    for kind in ["pareto", *KINDS]:
        page.show(kind)
        assert squeezed(MARKUP) in squeezed(page.texts("#chart text"))
        assert page.texts("#chart text a") == []
    page.show("pareto")
    first = grid[0].metrics
    hover = page.hover(first[MARKUP], first["m"])
    assert hover[0] == MARKUP
    assert squeezed(f"p{MARKUP}:") in squeezed(hover)
    page.show("history")
    assert squeezed(f"{MARKUP}:") in squeezed(page.hover(0, first[MARKUP])[-2:])
    page.show("parallel")
    page.drag((0.1, 0.2), (0.02, -0.03))
    wanted = {i for i, each in enumerate(grid) if each.config["p" + MARKUP] == MARKUP}
    wait_for(lambda: page.drawn() == wanted)


def test_ten_thousand_trials_are_sampled_with_the_best_kept(page, opened):
    grid = opened("large")
    best = int(grid.get_best_result().metrics["trial_id"][-5:])
    assert page.text("#matches") == "10,000 trials"
    for kind in KINDS[:-1]:
        page.show(kind)
        drawn = page.drawn()
        assert best in drawn
        assert f"{len(drawn):,} of 10,000 trials are drawn" in page.text("#chart-note")
    page.set_address("/parallel?filter=x<0.06")
    page.click("[name=all]")
    assert len(page.drawn()) == sum(each.config["x"] < 0.06 for each in grid) > 400
    page.show("importances")
    assert page.texts("#chart .ytick") == ["y", "x"]

    def joined_bars():
        return page.traces(plot="timeline")[0]["customdata"].count(-1)

    page.show("timeline")
    assert 0 < joined_bars() < 1300
    spans = page.run("return state.data.timeline.spans.slice(5000, 5050)")
    zoom = {"xaxis.range": [spans[0]["start"], spans[-1]["start"]]}
    page.run("Plotly.relayout('timeline', arguments[0])", zoom)
    wait_for(lambda: joined_bars() == 0)
    assert spans[25]["trial"] in page.traces(plot="timeline")[0]["customdata"]


def test_the_command_writes_a_chart_that_needs_no_network(searched, page, tmp_path, monkeypatch):
    path = searched("tabular").experiment_path
    monkeypatch.chdir(tmp_path)
    assert (
        printed("plot", path, "slices", "--metric", "size", "--param", "lr")
        == "Wrote slices.html\n"
    )
    page.open((tmp_path / "slices.html").as_uri())
    assert page.texts(".xtitle, .ytitle") == ["lr", "size"]
    assert page.run("return performance.getEntriesByType('resource')") == []
    assert "Name a file such as" in complaint("plot", path, "history", "--output", "chart.png")
    assert "Did you mean 'history'" in complaint("plot", path, "histroy")
    assert [each.name for each in tmp_path.iterdir()] == ["slices.html"]


def test_a_storage_path_lists_and_overlays_its_experiments(page, searched, script):
    names = ["tabular", "diverged", "conditional", "marked_up"]
    storage, *_ = {Path(searched(name).experiment_path).parent for name in names}
    (storage / "broken").mkdir()
    (storage / "broken" / "experiment.json").write_text("{")
    server = script("from waypost._ui.cli import main; main()")("ui", storage)
    url = server.stdout.readline().split()[1]
    page.open(url)
    rows = {row["experiment"]: row for row in page.rows("experiments")}
    best = searched("tabular").get_best_result().metrics["loss"]
    assert float(rows["tabular"]["best"]) == pytest.approx(best, rel=1e-3)
    assert (rows["tabular"]["trials"], rows["broken"]["trials"]) == ("60", "")
    assert "experiment.json" in rows["broken"]["state"]

    for name in ("tabular", "diverged", "conditional"):
        page.click(f"[aria-label='Overlay {name}']")
    wait_for(lambda: "not drawn: conditional" in page.text("#chart-note"))
    page.show("curves")
    assert page.browser.current_url.endswith("#/curves?show=tabular&show=diverged&show=conditional")
    assert page.legend() == ["tabular", "diverged"]
    assert page.axis("yaxis")["range"][1] < 10

    marked = "<i>marked & up?"
    page.run("go({ show: arguments[0] })", marked)
    wait_for(lambda: page.legend() == [marked])
    page.click(f"a[title='{marked}']")
    wait_for(lambda: page.browser.title == f"{marked} · Waypost")
    page.show("importances")
    wait_for(lambda: page.texts("#chart .bars .point"))
    assert page.find("#up").get_attribute("href") == url
    page.open("about:blank")  # An open page would complain once the server has gone.
