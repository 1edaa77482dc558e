import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import waypost
from support.helpers import of, wait_for
from waypost import tune
from waypost._ui.page import write_report
from waypost.tune.schedulers import PopulationBasedTraining


def start_chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser or not driver:
        pytest.skip("The page is tested in Chromium. Install chromium and chromium-driver.")
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (
        "--headless",
        "--no-sandbox",  # It cannot start as root or in most containers otherwise.
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1300,900",
    ):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def climb(config):
    context = tune.get_context()
    is_first = context.get_trial_id().endswith("00000")
    checkpoint = tune.get_checkpoint()
    state = checkpoint.to_dict() if checkpoint else {"step": 0, "loss": 2.0}
    step, loss = state["step"], state["loss"]
    while step < 12:
        step, loss = step + 1, loss * (1 - config["lr"])
        if config["width"] == 256 and step == 2:
            raise ValueError("too wide")
        if is_first and step == 1 and context.get_world_rank() == 0:
            experiment = waypost.open_experiment(Path(context.get_trial_dir()).parents[1])
            experiment.rescale(context.get_trial_id(), 2)
        print(f"step {step} done")
        saved = of(step=step, loss=loss, frozen=np.ones(1 << 15))
        tune.report({"loss": loss, "accuracy": 1 - loss / 2}, checkpoint=saved)


def run_population(storage):
    """A PBT search of four trials, with clones, pauses, one rescale and one error."""
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=4,
        hyperparam_mutations={"lr": tune.uniform(0.02, 0.3)},
        synch=True,
    )
    return tune.Tuner(
        tune.with_workers(climb, (1, 2)),
        param_space={"lr": tune.uniform(0.02, 0.3), "width": tune.grid_search([32, 64, 128, 256])},
        tune_config=tune.TuneConfig(metric="loss", mode="min", scheduler=scheduler, seed=1),
        run_config=tune.RunConfig(
            name="population",
            storage_path=storage,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=2),
        ),
    ).fit()


class Page:
    """What a user sees and does. Each read is one script, so that no redraw comes in between."""

    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def open(self, url):
        self.browser.get("about:blank")
        self.browser.get_log("browser")
        self.browser.get(url)
        self.settle()

    def open_report(self, experiment):
        """A report that is open already only goes back to its first view, which is quicker."""
        report = Path(f"{experiment}.html")
        if self.browser.current_url.partition("#")[0] == report.as_uri():
            self.set_address("")
        else:
            write_report(str(experiment), str(report))
            self.open(report.as_uri())

    def set_address(self, fragment):
        self.run(
            "history.replaceState(null, '', `#${arguments[0]}`);"
            "dispatchEvent(new Event('hashchange'))",
            fragment,
        )
        self.settle()

    def settle(self):
        """Two frames, for scrolling and resizing to take effect, and until nothing is busy."""
        self.browser.execute_async_script("""
            const [done] = arguments;
            const isBusy = () => document.querySelector("[aria-busy=true]");
            const check = () => (isBusy() ? requestAnimationFrame(check) : done());
            requestAnimationFrame(() => requestAnimationFrame(check));
        """)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        from selenium.common import StaleElementReferenceException

        def has_clicked():
            # A live page may redraw between the two calls.
            with contextlib.suppress(StaleElementReferenceException):
                self.find(selector).click()
                return True
            return False

        wait_for(has_clicked)
        self.settle()

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0]).innerText", selector)

    def rows(self, table="trials"):
        header, *rows = self.run(
            "return [...document.querySelectorAll(`#${arguments[0]} .row`)]"
            ".map((row) => [...row.children].map((cell) => cell.textContent))",
            table,
        )
        return [dict(zip(header, row, strict=True)) for row in rows]

    def column(self, name, table="trials"):
        return [row[name] for row in self.rows(table)]

    def filter(self, query):
        self.find("#filter").clear()
        self.find("#filter").send_keys(query)
        self.settle()

    def show(self, view):
        self.click(f"[data-view={view}]")

    def view(self):
        return self.run("return document.querySelector('#tabs [aria-selected=true]').dataset.view")

    def choose(self, name, option):
        self.click(f'#controls select[name={name}] option[value="{option}"]')

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)",
            selector,
        )

    def legend(self):
        return self.texts("#chart .legendtext")

    def traces(self, name=None, plot="chart"):
        found = json.loads(self.run("return JSON.stringify(byId(arguments[0]).data)", plot))
        return [trace for trace in found if name in (None, trace.get("name"))]

    def drawn(self):
        """The indexes of the trials that the chart draws."""
        script = "return [...new Set(byId('chart').data.flatMap((each) => each.customdata ?? []))]"
        return set(self.run(script)) - {None}

    def axis(self, name, plot="chart"):
        """The type and the range that Plotly has settled on."""
        return self.run(
            "const { type, range } = byId(arguments[0])._fullLayout[arguments[1]];"
            "return { type, range }",
            plot,
            name,
        )

    def point_at(self, x, y, plot="chart", actions=None):
        """Return actions that move the mouse to a place on the first subplot's axes."""
        from selenium.webdriver import ActionChains

        left, top = self.run(
            "const [id, x, y] = arguments, { xaxis, yaxis } = byId(id)._fullLayout;"
            "const { left, top } = byId(id).getBoundingClientRect();"
            "return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)]",
            *(plot, x, y),
        )
        actions = actions or ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(round(left), round(top))
        return actions

    def hover(self, x, y, plot="chart"):
        """Plotly delays a hover that follows another, so this waits for the label."""
        self.point_at(x, y, plot).perform()
        wait_for(lambda: self.texts(f"#{plot} .hovertext"))
        return self.texts(f"#{plot} .hovertext .line")

    def click_at(self, x, y, plot="chart"):
        self.hover(x, y, plot)
        self.point_at(x, y, plot).click().perform()

    def drag(self, start, end, plot="chart"):
        held = self.point_at(*start, plot).click_and_hold()
        self.point_at(*end, plot, held).release().perform()

    def complaints(self):
        return [entry["message"] for entry in self.browser.get_log("browser")]
