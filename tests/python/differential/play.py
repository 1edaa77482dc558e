"""Runs the scripts on Ray Tune, or on Waypost with nothing but the name changed.

Each leaves what is deterministic about its search in `answer`. To record Ray's again:

    scripts/isolated python tests/python/differential/play.py ray tests/python/differential/ray.json

Ray has dropped what older_scripts uses. Record older_ray.json in the same way, from Python 3.10
with "ray[tune]==2.3.1" "numpy<2" "pandas<2.1" "pyarrow<13" "protobuf<4" "setuptools<70" packaging,
and with RAY_USAGE_STATS_ENABLED=0. Add the script's name, older_forms, to the command.
"""

import json
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
OLDER_SCRIPTS = sorted(Path(__file__).with_name("older_scripts").glob("*.py"))


def play(package, script):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        source = re.sub(r"^from ray\b", f"from {package}", script.read_text(), flags=re.MULTILINE)
        source = source.replace("\nimport ray\n", f"\nimport {package} as ray\n")
        Path(script.name).write_text(source)
        return runpy.run_path(os.path.abspath(script.name), run_name="__main__")["answer"]


if __name__ == "__main__":
    package, target, *only = sys.argv[1:]
    target = Path(target).absolute()
    __import__(package).init(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    chosen = [each for each in SCRIPTS + OLDER_SCRIPTS if each.stem in only] if only else SCRIPTS
    answers = {each.stem: play(package, each) for each in chosen}
    lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items())
    target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
