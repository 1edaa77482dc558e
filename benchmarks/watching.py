"""How long it takes to look at an experiment of 10,000 trials with 1,000,000 results."""

import atexit
import contextlib
import functools
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import REPEATS, SCRATCH, Row

SIZE = "10,000 trials with 1,000,000 results"
NEW_RECORDS = 1000  # How far the journal grows between two refreshes.
WRITE_REPORT = "import sys, waypost._ui.page as page; page.write_report(*sys.argv[1:])"
VIEWS = ("curves", "history", "slices", "contour", "parallel", "importances", "timeline")
# The script gives the seconds from the navigation until the table is on the screen, and the chart.
AWAIT_DRAWING = """
const [done] = arguments;
(function check() {
  const [usable] = performance.getEntriesByName("usable");
  if (!usable || document.querySelector("[aria-busy=true]")) return requestAnimationFrame(check);
  requestAnimationFrame(() => done([usable.startTime / 1000, performance.now() / 1000]));
})();
"""


@functools.cache
def large_experiment() -> Path:
    storage = tempfile.mkdtemp(dir=SCRATCH)
    atexit.register(shutil.rmtree, storage)
    subprocess.run(
        [sys.executable, Path(__file__).with_name("watching_workloads.py"), storage, "large"],
        env={**os.environ, "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"},
        check=True,
    )
    return Path(storage, "large")


def python_seconds(*arguments: str | Path) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(REPEATS))


def opening_seconds(address: str) -> list[float]:
    """Open the report in a new browser, so that nothing is cached."""
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    from selenium import webdriver

    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser_path or not driver_path:
        raise SystemExit("The page is measured in Chromium. Install chromium and chromium-driver.")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1400,900",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as browser:
        time.sleep(2)  # The browser's own start-up must not count towards the page's time.
        browser.get(address)
        return list(browser.execute_async_script(AWAIT_DRAWING))


def status() -> Iterator[Row]:
    seconds = python_seconds("-m", "waypost", "status", large_experiment())
    yield f"waypost status on {SIZE}", f"{seconds:.2f} s", "target 1 s", ""


def page() -> Iterator[Row]:
    report = large_experiment().with_name("report.html")
    seconds = python_seconds("-c", WRITE_REPORT, large_experiment(), report)
    megabytes = report.stat().st_size / 1e6
    yield f"Writing the report of {SIZE}", f"{seconds:.2f} s, {megabytes:.0f} MB", "", ""
    for view in (*VIEWS, "curves?all=1", "slices?all=1"):
        address = f"{report.as_uri()}#/{view}"
        runs = [opening_seconds(address) for _ in range(REPEATS)]
        table, chart = map(statistics.median, zip(*runs, strict=True))
        if view == VIEWS[0]:
            yield "From opening it to its table", f"{table:.2f} s", "", ""
        yield f"From opening it to {view}", f"{chart:.2f} s", "target 2 s" * (view in VIEWS), ""


@contextlib.contextmanager
def growing_experiment() -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield a live copy of the large experiment, and a function that adds NEW_RECORDS to it."""
    with tempfile.TemporaryDirectory(dir=SCRATCH) as copy:
        shutil.copy(large_experiment() / "experiment.json", copy)
        journal = Path(shutil.copytree(large_experiment() / "journal", Path(copy, "journal")))
        # An owner on another machine counts as alive until it releases its claim.
        claim = json.loads((claim_path := journal / "000001.owner").read_text())
        claim["owner"].update(host="elsewhere", boot_id="elsewhere")
        claim_path.write_text(json.dumps({**claim, "released": False}))
        withheld: list[tuple[Path, bytes]] = []
        segments = sorted(journal.glob("*.jsonl"))
        while (missing := REPEATS * NEW_RECORDS - len(withheld)) > 0:
            lines = (segment := segments.pop()).read_bytes().splitlines(keepends=True)
            withheld[:0] = [(segment, line) for line in lines[-missing:]]
            segment.unlink()
            if kept := lines[:-missing]:
                segment.write_bytes(b"".join(kept))
        records = iter(withheld)

        def grow() -> None:
            for path, line in itertools.islice(records, NEW_RECORDS):
                with path.open("ab") as file:
                    file.write(line)

        yield copy, grow


def refresh_rows(name: str, follow: Callable[[str], Callable[[], object]]) -> Iterator[Row]:
    """`follow` takes an experiment's path, and returns the function that refreshes a view of it."""
    with growing_experiment() as (path, grow):
        update = follow(path)
        first = timeit.timeit(update, number=1)
        idle = statistics.median(timeit.repeat(update, number=1, repeat=REPEATS))
        busy = statistics.median(timeit.repeat(update, grow, number=1, repeat=REPEATS))
    yield f"{name}: the first read of {SIZE}", f"{first:.2f} s", "", ""
    yield f"{name}: a refresh with nothing new", f"{idle * 1000:.1f} ms", "", ""
    yield f"{name}: a refresh with {NEW_RECORDS:,} new records", f"{busy * 1000:.1f} ms", "", ""


def refresh() -> Iterator[Row]:
    from waypost import _core
    from waypost._ui.cli.reading import follow_experiment
    from waypost._ui.cli.status import Status, _overview

    def follow_status(path: str) -> Callable[[], object]:
        readings, words = follow_experiment(path), [each.value for each in Status]
        return lambda: _overview(next(readings), words, limit=20, ranked=False)

    yield from refresh_rows("waypost status --watch", follow_status)
    yield from refresh_rows("The live page", lambda path: _core.PageReader(path).refresh)


GROUPS = (status, page, refresh)
