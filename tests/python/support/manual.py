"""Finds the fenced examples of the README and docs/, and runs a page's as a reader would.

| A block                                 | Is                                              |
|-----------------------------------------|-------------------------------------------------|
| That begins with `# From examples/FILE` | Compared with that file, which other tests run  |
| That begins with `# NAME.EXTENSION`     | Saved under that name, for a later block to use |
| Any other `python`                      | Run, in one process for the page                |
| Any other `sh`                          | Run, line by line                               |
| `text`                                  | No example, but a diagram or a listing          |
"""

import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import waypost

ROOT = Path(__file__).resolve().parents[3]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# These need servers or libraries that only the tests in that directory have.
TESTED_IN = {
    "docs/buckets.md": "cluster",
    "docs/clusters.md": "cluster",
    "docs/frameworks.md": "frameworks",
    "docs/trackers.md": "trackers",
}
# These would build or install Waypost, which has happened by the time that a test runs.
NOT_RUN = ("make ", "pip install ", "sudo apt-get install ", "cmake ")

FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    language: str
    text: str

    @property
    def excerpt_of(self):
        found = re.match(r"(?:#|//) From (examples/\S+)\n", self.text)
        return found and found[1]

    @property
    def file_name(self):
        found = re.match(r"(?:#!.*\n)?# ([\w-]+\.\w+)\n", self.text)
        return found and found[1]


def examples_of(page):
    found = FENCE.findall((ROOT / page).read_text())
    return [Block(kind, textwrap.dedent(text)) for kind, text in found if kind != "text"]


def script_of(blocks):
    parts = []
    for index, block in enumerate(blocks):
        if block.excerpt_of:
            continue
        if name := block.file_name:
            later = "".join(each.text for each in blocks[index + 1 :])
            imported = f"from {Path(name).stem} import" in later
            assert name in later or imported, f"No later example uses {name}."
            parts.append(f"_manual.save({name!r}, {block.text!r})")
        elif block.language == "python":
            parts.append(block.text)
        else:
            assert block.language == "sh", f"This needs a name, a source or `text`:\n{block.text}"
            lines = block.text.replace("\\\n", "").splitlines()
            wanted = [line for line in lines if line and not line.startswith(("#", *NOT_RUN))]
            parts += [f"_manual.shell({line!r})" for line in wanted]
    return "\n".join(parts)


def run_page(page, directory):
    script = directory / "page.py"
    script.write_text(f"import manual as _manual\n{script_of(examples_of(page))}\n")
    # The command must be the Waypost under test, whichever is on the PATH.
    command = directory / "bin/waypost"
    command.parent.mkdir()
    command.write_text('#!/bin/sh\nexec python -m waypost "$@"\n')
    command.chmod(0o755)
    paths = {
        "PATH": [command.parent, Path(sys.executable).parent, *os.get_exec_path()],
        "PYTHONPATH": [Path(__file__).parent, os.environ.get("PYTHONPATH", directory)],
    }
    done = subprocess.run(
        [sys.executable, "-u", script],
        cwd=directory,
        env=os.environ | {name: os.pathsep.join(map(str, paths[name])) for name in paths},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    for marker in directory.rglob("experiment.json"):
        if (marker.parent / "journal").is_dir():
            assert set(statuses(marker.parent)) == {"TERMINATED"}, done.stdout


def statuses(experiment):
    """A failed trial does not fail the script that ran it, so the tests have to look."""
    return [trial.status for trial in waypost.open_experiment(experiment).trials]


def save(name, text):
    Path(name).write_text(text)


def shell(line):
    print("$", line)
    if not line.startswith("waypost ui "):
        subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True)
        return
    with subprocess.Popen(["bash", "-c", f"exec {line}"], stdout=subprocess.PIPE) as server:
        greeting = server.stdout.readline()
        server.kill()
    assert b"Serving http://127.0.0.1" in greeting
