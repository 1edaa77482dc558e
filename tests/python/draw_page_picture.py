"""Draws docs/page.png from a run of examples/digits.py. It needs Chromium."""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.page_helpers import Page, start_chromium

ROOT = Path(__file__).parents[2]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as storage:
        subprocess.run([sys.executable, ROOT / "examples" / "digits.py", storage], check=True)
        with start_chromium() as browser:
            page = Page(browser)
            page.open_report(Path(storage, "digits"))
            page.show("slices")
            page.click("#best")
            browser.save_screenshot(ROOT / "docs" / "page.png")
