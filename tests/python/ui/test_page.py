import math
import re
import sys

import pytest

import waypost
from support.helpers import bytes_on_disk, wait_for
from support.page_helpers import run_population
from waypost import tune

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

MARKUP = "</script><!--<img src=x onerror=\"document.title='run'\"><b>&amp;"


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    waypost.init(num_cpus=2)
    return run_population(tmp_path_factory.mktemp("page"))


@pytest.fixture
def population(page, grid):
    page.open_report(grid.experiment_path)
    return page


def test_the_table_starts_with_the_best_and_sorts_and_filters(population, grid):
    best = grid.get_best_result().metrics
    assert population.column("trial")[0] == f"{best['trial_id']} ★"
    losses = sorted(result.metrics["loss"] for result in grid)
    assert list(map(float, population.column("loss"))) == pytest.approx(losses, rel=1e-3)
    population.click("#trials .head [title=loss]")
    assert list(map(float, population.column("loss"))) == pytest.approx(losses[::-1], rel=1e-3)
    for query, statuses in {
        "width >= 256": ["failed"],
        "TOO wide": ["failed"],
        "status!=failed iter=12": ["finished"] * 3,
        "nothing": [],
    }.items():
        population.filter(query)
        assert population.column("status") == statuses
    assert population.text("#matches") == "0 of 4 trials"
    assert population.drawn() == set()
    assert "No trial passes the filter." in population.texts("#chart .annotation")
    population.click("#clear")
    assert population.drawn() == {0, 1, 2, 3}


def test_dragging_on_an_axis_filters_and_a_click_on_a_line_selects(population):
    population.show("parallel")
    population.drag((0.9, 1.03), (1.1, 0.9))
    wait_for(lambda: population.column("status") == ["failed"])
    assert population.find("#filter").get_attribute("value") == "width=256"
    population.settle()
    population.click_at(1, 1)
    wait_for(lambda: population.find("#detail").is_displayed())
    assert "ValueError: too wide" in population.text("#detail-texts")
    assert "step 1 done" in population.text("#detail-texts")


def test_the_timeline_has_pauses_a_rescale_and_a_failure_and_zooms(population):
    population.click("[data-view=timeline]")
    assert "and 1 rescale since" in population.text("#timeline-note")
    timeline = population.run("return state.data.timeline")
    spans = timeline["spans"]
    assert {span["ending"] for span in spans} == {"paused", "finished", "failed"}
    assert [(s["trial"], len(s["slots"])) for s in spans if s["rescaled"]] == [(0, 2)]
    assert timeline["slots"] == 2
    for slot in (0, 1):
        times = [s[end] for s in spans if slot in s["slots"] for end in ("start", "end")]
        assert times == sorted(times)
    assert population.texts("#timeline .legendtext") == ["paused", "rescaled", "failed"]
    assert len(population.texts("#timeline .bars .point")) == sum(len(s["slots"]) for s in spans)
    seconds = timeline["seconds"]
    population.drag((0.3 * seconds, 1), (0.6 * seconds, 1), "timeline")
    zoom = pytest.approx([0.3 * seconds, 0.6 * seconds], rel=0.05)
    wait_for(lambda: population.axis("xaxis", "timeline")["range"] == zoom)


def test_the_tree_marks_the_lineage_that_the_api_gives(population, grid):
    population.click("[data-view=lineage]")
    assert any("→" in change for change in population.column("config, or what changed", "lineage"))
    trial = max(waypost.open_experiment(grid.experiment_path).trials, key=lambda t: len(t.lineage))
    population.run("select(arguments[0])", int(trial.trial_id[-5:]))
    marked = population.run(
        "return [...document.querySelectorAll('.row:has(.ancestor)')].map((row) =>"
        "[row.children[0].textContent, parseInt(row.children[2].textContent)])"
    )
    assert len(marked) > 1
    assert marked == [[step["trial_id"], step["iteration"]] for step in trial.lineage]


def test_storage_is_what_the_disk_holds(population, grid):
    population.click("[data-view=checkpoints]")
    plan = waypost.open_experiment(grid.experiment_path).gc(dry_run=True)
    assert population.column("why", "checkpoints") == [f"kept: {each.reason}" for each in plan]
    storage = population.run("return state.data.storage")
    apart = sum(bytes_on_disk(each.path) for each in plan)
    assert storage["used"] + storage["shared"] == pytest.approx(apart, rel=0.01)
    assert 0 < storage["used"] < storage["shared"]
    assert f"used by {len(plan)} checkpoints" in population.text("#storage")


def test_dark_follows_the_system_and_the_button_and_a_phone_needs_no_sideways_scroll(population):
    def is_dark():
        color = population.run("return getComputedStyle(document.body).backgroundColor")
        return int(color.removeprefix("rgb(").partition(",")[0]) < 128

    command = population.browser.execute_cdp_cmd
    phone = {"width": 380, "height": 700, "deviceScaleFactor": 2, "mobile": False}
    assert not is_dark()
    try:
        dark = [{"name": "prefers-color-scheme", "value": "dark"}]
        command("Emulation.setEmulatedMedia", {"features": dark})
        command("Emulation.setDeviceMetricsOverride", phone)
        population.settle()
        assert is_dark()
        population.click("#theme")
        assert not is_dark()
        for view in ("timeline", "lineage", "checkpoints", "parallel"):
            population.click(f"[data-view={view}]")
            assert population.run("return document.documentElement.scrollWidth") <= 380
    finally:
        command("Emulation.setEmulatedMedia", {"features": []})
        command("Emulation.clearDeviceMetricsOverride", {})


def test_a_report_loads_nothing_and_its_policy_forbids_it(population):
    assert population.run("return performance.getEntriesByType('resource')") == []
    blocked = population.browser.execute_async_script(
        "addEventListener('securitypolicyviolation', (e) => arguments[0](e.effectiveDirective));"
        "fetch('data:,').catch(() => {})"
    )
    assert blocked == "connect-src"
    population.settle()
    assert population.complaints()


def test_names_configs_metrics_logs_and_errors_stay_text(page, fit):
    def train(config):
        print(MARKUP, flush=True)
        sys.stdout.buffer.write(b"\xff \x1b[31mred\x1b[0m\n10%\r100%\n")
        tune.report({MARKUP: 1.5, "__proto__": 2, "$float": math.inf, "nested": {"nan": math.nan}})
        raise ValueError(MARKUP)

    space = {"x" + MARKUP: tune.grid_search([MARKUP, "\udcff"]), "seed": 2**60 + 1, "f": math.sin}
    grid = fit(train, space, name="<i>run", trial_name_creator=lambda trial: MARKUP)
    page.open_report(grid.experiment_path)
    row = page.rows()[0]
    assert (row["trial"], row["x" + MARKUP], row[MARKUP]) == (MARKUP, MARKUP, "1.5")
    assert (row["__proto__"], row["$float"], row["nested/nan"]) == ("2", "Infinity", "NaN")
    page.click("#trials .rows .row")
    detail = page.text("#detail")
    for expected in (f"ValueError: {MARKUP}", f"{MARKUP}\n\ufffd red\n100%", str(2**60 + 1), "sin"):
        assert expected in detail
    for view in ("timeline", "lineage", "checkpoints"):
        page.click(f"[data-view={view}]")
    assert page.run("return document.querySelectorAll('img, h1 i, #detail b').length") == 0
    assert page.browser.title == "<i>run · Waypost"
    for shown in (grid._repr_html_(), grid[0]._repr_html_()):
        assert "&lt;img" in shown
        assert "<img" not in shown


def test_a_long_curve_keeps_its_spike_and_a_long_log_its_end(page, fit):
    def train(config):
        print("early\n" * 40_000 + "late")
        for step in range(1, 2501):
            tune.report({"loss": 99 if step == 1234 else 1 / step})

    page.open_report(fit(train, verbose=0).experiment_path)
    assert "thinned to 2,000 points" in page.text("#chart-note")
    line = page.traces()[0]
    curve = dict(zip(line["x"][:-1], line["y"][:-1], strict=True))
    assert len(curve) <= 2000
    assert (min(curve), max(curve), curve[1234]) == (1, 2500, 99)
    page.click("#trials .rows .row")
    assert "The last 65,536 of 240,005 bytes." in page.text("#detail-texts")
    assert page.text("#detail-texts").rstrip().endswith("late")


def test_only_the_rows_in_view_exist_and_a_notebook_shows_few(page, fit):
    space = {"x": tune.grid_search(list(range(150)))}
    grid = fit(lambda c: {"y": c["x"]}, space, metric="y", mode="max", reuse_actors=True, verbose=0)
    page.open_report(grid.experiment_path)
    assert len(page.rows()) < 40
    page.find("#trials").send_keys("\ue015\ue015")  # The down arrow.
    assert page.text("#detail-name").endswith("00148")
    page.run("byId('trials').scrollTop = 1e6")
    page.settle()
    assert page.column("x")[-1] == "0"
    shown = grid._repr_html_()
    assert shown.count("<tr>") == 21
    assert "00149 (best)" in shown
    assert "130 more" in shown


@pytest.mark.parametrize("samples", [0, 1])
def test_an_experiment_with_nothing_to_draw_says_so(samples, page, fit):
    page.open_report(fit(lambda config: None, num_samples=samples).experiment_path)
    assert len(page.rows()) == samples
    for view in ("history", "curves", "slices", "contour", "parallel", "importances"):
        page.show(view)
        assert re.match(
            "No number|The search has no objective", page.texts("#chart .annotation")[0]
        )
    page.click("[data-view=timeline]")
    page.click("[data-view=lineage]")
    assert "No trial has been cloned" in page.text("#lineage")
    page.click("[data-view=checkpoints]")
    assert "There is no checkpoint" in page.text("#checkpoints")


def test_a_best_trial_that_failed_is_marked(page, fit):
    def train(config):
        tune.report({"loss": 1})
        raise MemoryError

    page.open_report(fit(train, metric="loss", mode="min").experiment_path)
    assert page.text("#best").endswith("(failed)")
