"""Runs the scripts on Ray Tune, or on Waypost with nothing but the name changed.

Each leaves what is deterministic about its search in `answer`. To record Ray's again:

    scripts/isolated python tests/python/differential/play.py ray tests/python/differential/ray.json
"""

import json
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))


def play(package, script):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        source = re.sub(r"^from ray\b", f"from {package}", script.read_text(), flags=re.MULTILINE)
        Path(script.name).write_text(source)
        return runpy.run_path(os.path.abspath(script.name), run_name="__main__")["answer"]


if __name__ == "__main__":
    package, target, *only = sys.argv[1:]
    target = Path(target).absolute()
    __import__(package).init(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    answers = {each.stem: play(package, each) for each in SCRIPTS if each.stem in only or not only}
    lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items())
    target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
