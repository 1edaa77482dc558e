"""How long it takes to look at an experiment of 10,000 trials with 1,000,000 results."""

import atexit
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import REPEATS, SCRATCH, Row

SIZE = "10,000 trials with 1,000,000 results"
WRITE_REPORT = "import sys, waypost._ui.page as page; page.write_report(*sys.argv[1:])"
# Seconds from the start of the navigation to the first full frame, and to the last curve.
AWAIT_DRAWING = """
const [done] = arguments;
(function check() {
  const [usable] = performance.getEntriesByName("usable");
  if (!usable || document.querySelector("[aria-busy=true]")) return requestAnimationFrame(check);
  done([usable.startTime / 1000, performance.now() / 1000]);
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


def opening_seconds(report: Path) -> list[float]:
    """In a new browser, so that nothing is cached."""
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
        time.sleep(2)  # The browser's own start is not the page's.
        browser.get(report.as_uri())
        return list(browser.execute_async_script(AWAIT_DRAWING))


def status() -> Iterator[Row]:
    seconds = python_seconds("-m", "waypost", "status", large_experiment())
    yield f"waypost status on {SIZE}", f"{seconds:.2f} s", "target 1 s", ""


def page() -> Iterator[Row]:
    report = large_experiment().with_name("report.html")
    seconds = python_seconds("-c", WRITE_REPORT, large_experiment(), report)
    megabytes = report.stat().st_size / 1e6
    yield f"Writing the report of {SIZE}", f"{seconds:.2f} s, {megabytes:.0f} MB", "", ""
    runs = [opening_seconds(report) for _ in range(REPEATS)]
    usable, complete = map(statistics.median, zip(*runs, strict=True))
    yield "From opening it to a usable page", f"{usable:.2f} s", "target 2 s", ""
    yield "Until the last curve has filled in", f"{complete:.2f} s", "", ""


GROUPS = (status, page)
