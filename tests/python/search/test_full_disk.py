"""Each way out of a full disk, on a real one. The scenes run where that disk is mounted."""

import textwrap
from pathlib import Path

import pytest

from support.small_disk import run_with_small_disk

pytestmark = pytest.mark.slow

SEARCH = """
import os, sys
from waypost import tune

def train(config):
    for step in tune.steps(12):
        saved = tune.Checkpoint.from_dict({"bytes": os.urandom(1_000_000)})
        tune.report({"step": step, "text": "x" * 1000}, checkpoint=saved)

keep = tune.CheckpointConfig(num_to_keep=int(sys.argv[1]))
run = tune.RunConfig("run", "small", resume=True, verbose=0, checkpoint_config=keep)
(result,) = tune.Tuner(train, run_config=run).fit()
print("ended at", result.metrics["step"], result.error)
"""

SETTING = f"""
import contextlib, os, pathlib, shutil, subprocess, sys
sys.path.append({str(Path(__file__).parents[1])!r})
import waypost
from support.cli_helpers import waypost_says
from support.helpers import output_of, stored, wait_for

def search(keep, **variables):
    streams = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    command = [sys.executable, "search.py", str(keep)]
    return subprocess.Popen(command, env=dict(os.environ, **variables), **streams)

def waiting(process):
    assert any("has room" in line for line in process.stdout)
    return process

def fill():
    with contextlib.suppress(OSError), open("small/filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))

def killed_on_a_full_disk():
    process = waiting(search(100))
    process.kill()
    process.wait()
    shutil.rmtree("small/run/.waypost-staging")
    fill()

def damage_journal():
    segment = pathlib.Path("small/run/journal/000001-000000.jsonl")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"created"))
        file.write(b"CREATED")

def checkpoints():
    return stored(next(pathlib.Path("small/run/trials").iterdir()))
"""

SCENES = {
    "gc frees a live search": """
        process = waiting(search(100))
        while process.poll() is None:
            fill()
            waypost_says("gc", "small/run", "--num-to-keep", 1)
            os.unlink("small/filler")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        assert "ended at 11 None" in output_of(process)
    """,
    "stop ends a live search": """
        process = waiting(search(100, WAYPOST_EXIT_DEADLINE_S="0.5"))
        fill()
        waypost_says("stop", "small/run")
        output_of(process)
        (trial,) = waypost.open_experiment("small/run").trials
        assert trial.status == "TERMINATED", trial
        assert len(checkpoints()) >= 4
    """,
    "gc and stop work after a kill": """
        killed_on_a_full_disk()
        waypost_says("stop", "small/run")
        fill()
        waypost_says("gc", "small/run", "--num-to-keep", 1)
        assert len(checkpoints()) == 1
    """,
    "a resume with stricter retention": """
        killed_on_a_full_disk()
        assert "ended at 11 None" in output_of(search(1))
    """,
    "without a reserve, deleting by hand works": """
        killed_on_a_full_disk()
        shutil.rmtree("small/run/.waypost-reserve")
        fill()
        said = waypost_says("gc", "small/run", "--num-to-keep", 1, code=6).stderr
        assert "gc --dry-run" in said
        config = waypost.CheckpointConfig(1)
        plan = waypost.open_experiment("small/run").gc(dry_run=True, config=config)
        shutil.rmtree(next(each.path for each in plan if each.deleted))
        waypost_says("gc", "small/run", "--num-to-keep", 1)
        assert len(checkpoints()) == 1
    """,
    "a repair spends the reserve": """
        killed_on_a_full_disk()
        damage_journal()
        waypost_says("repair", "small/run")
        fill()
        waypost_says("gc", "small/run", "--num-to-keep", 1)
        assert len(checkpoints()) == 1
    """,
    "a repair that finds no room leaves nothing half done": """
        killed_on_a_full_disk()
        damage_journal()
        shutil.rmtree("small/run/.waypost-reserve")
        fill()
        # One block is for the claim, and one is too little for the facts.
        os.truncate("small/filler", os.path.getsize("small/filler") - 2 * 4096)
        assert "another disk" in waypost_says("repair", "small/run", code=6).stderr
        waypost_says("status", "small/run", code=4)
        shutil.move(min(pathlib.Path("small/run/trials").glob("*/checkpoint_*")), "moved")
        assert "The journal was damaged" in waypost_says("repair", "small/run").stdout
        assert "ended at 11 None" in output_of(search(1))
    """,
    "a new search waits": """
        fill()
        process = waiting(search(1))
        os.unlink("small/filler")
        assert "ended at 11 None" in output_of(process)
    """,
}


@pytest.mark.parametrize("scene", SCENES)
def test_there_is_a_way_out_of_a_full_disk(tmp_path, scene):
    (tmp_path / "search.py").write_text(SEARCH)
    (tmp_path / "scene.py").write_text(SETTING + textwrap.dedent(SCENES[scene]))
    done = run_with_small_disk(tmp_path, 6, "scene.py")
    assert done.returncode == 0, done.stdout + done.stderr
