"""Makes data/. It was run once, with release 0.1, and the files must stay as that wrote them.

It needs root, for namespaces in which no name, address or path of the machine can be seen.
"""

import importlib
import json
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import cloudpickle

import waypost
from waypost import Checkpoint, tune

WORK = Path("/mnt/data")
NEUTRAL = """
mount -t tmpfs tmpfs /mnt; cd /mnt
mkdir -p releases/v0_1/pickles; cp "$2"/*.py releases/v0_1/pickles
hostname example; ip link set lo up; echo 0 > id
mount --bind id /proc/sys/kernel/random/boot_id
[ ! -e /etc/machine-id ] || mount --bind id /etc/machine-id
"$1" -m releases.v0_1.pickles.make --inside; find data -type d -empty -delete; cp -r data "$2"
"""


def dump(name, value):
    (WORK / f"{name}.pkl").write_bytes(pickle.dumps(value))


def make_names():
    """Lists every module, and pickles each public class and function that needs no framework."""
    modules = [each.name for each in pkgutil.walk_packages(waypost.__path__, "waypost.")]
    (WORK / "modules.json").write_text(json.dumps(modules, indent=0) + "\n")
    public = [name for name in modules if "._" not in name and ".integration." not in name]
    members = {
        (module.__name__, member): getattr(module, member)
        for module in map(importlib.import_module, ["waypost", *public])
        for member in getattr(module, "__all__", ())
    }
    dump("names", {key: value for key, value in members.items() if callable(value)})


def make_objects(samples):
    for name, value in samples.objects("/mnt").items():
        dump(name, value)
    dump("loader", samples.loader())
    for name, searcher in samples.searchers().items():
        samples.used(searcher).save(WORK / f"saved_{name}.pkl")
    checkpoint = Checkpoint.from_dict({"space": samples.domains()})
    checkpoint.set_preprocessor(samples.every_stopper())
    checkpoint.to_directory(WORK / "checkpoint")
    dump("checkpoint", checkpoint)
    script = {"__name__": "__main__"}
    exec(compile(samples.SCRIPT, "script.py", "exec"), script)
    (WORK / "script.pkl").write_bytes(cloudpickle.dumps((script["describe"], script["trainable"])))


def make_results(samples):
    """The paths in these are under /mnt/data, which the test replaces with a copy's."""
    grid, _ = (samples.hosted_search(WORK, name).fit() for name in samples.SEARCHES)
    handle = waypost.open_experiment(grid.experiment_path)
    scheduler = samples.KeepsController()
    failed = tune.run(
        samples.fail,
        config={"object": range(3)},
        scheduler=scheduler,
        name="failed",
        storage_path=WORK,
        raise_on_failed_trial=False,
    )
    analysis = tune.ExperimentAnalysis(grid.experiment_path)
    with waypost.CheckpointManager(WORK / "manager", tune.CheckpointConfig(1)) as manager:
        saved = manager.save(Checkpoint.from_dict({"step": 1}))
    results = {
        "grid": grid,
        "result": grid[0],
        "analysis": analysis,
        "trial": analysis.trials[0],
        "handle": handle,
        "trial_info": waypost.open_experiment(failed.experiment_path).trials[0],
        "gc_decision": handle.gc(dry_run=True)[0],
        "error": failed.trials[0].get_error(),
        "controller": scheduler.controller,
        "manager": manager,
        "save_result": tune.trainable.SaveResult(saved, {"step": 1}),
    }
    # Protocol 0 ends a string at a newline, so the test can change the length of a path.
    (WORK / "results.pkl").write_bytes(pickle.dumps(results, protocol=0))


def make_all():
    from releases.v0_1.pickles import samples

    WORK.mkdir()
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    waypost.init(num_cpus=1)
    make_results(samples)
    make_objects(samples)
    make_names()
    (WORK / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if sys.argv[1:] == ["--inside"]:
        make_all()
    elif (here / "data").exists():
        sys.exit("data/ is what release 0.1 wrote, and has to stay so.")
    else:
        namespaces = ["--uts", "--mount", "--net", "--pid", "--fork", "--mount-proc"]
        script = ["sh", "-ec", NEUTRAL, "sh", sys.executable, here]
        subprocess.run(["unshare", *namespaces, *script], check=True)
