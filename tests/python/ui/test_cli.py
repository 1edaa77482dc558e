import csv
import io
import json
import os
import pickle
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import waypost
from support.cli_helpers import as_json, complaint, printed, waypost_says
from support.helpers import flip_last_byte, of, stored
from waypost import Checkpoint, _buckets, tune
from waypost._ui.cli.logs import LogFile
from waypost._util.rank_info import PerRank

HOSTILE = "=[bold]x[/bold]\x1b[2J\x1b]0;title\x07\x9b\u202e"


def train(config):
    print("hello", HOSTILE)
    print("10%\r100%")
    print("careful", file=sys.stderr)
    if config["rate"] == 3:
        raise ValueError(HOSTILE)
    for step, loss in enumerate([3, 1, 2] if config["rate"] == 1 else [4, 0, 5], start=1):
        model = {"frozen": np.arange(50_000.0), "step": np.array([step])}
        metrics = {"loss": loss, "gain": -loss, "odd": float("nan"), HOSTILE: HOSTILE}
        tune.report(metrics, checkpoint=of(model=model, other=io.StringIO))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    storage = tmp_path_factory.mktemp("cli")
    tune.Tuner(
        train,
        param_space={
            "rate": tune.grid_search([1, 2, 3]),
            "note": tune.choice([HOSTILE]),
            "model": {"kind": io.StringIO, "depth": 2},
        },
        tune_config=tune.TuneConfig(metric="loss", mode="min"),
        run_config=tune.RunConfig("run", storage, verbose=0),
    ).fit()
    return storage / "run"


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def ids(original):
    return [trial.trial_id for trial in waypost.open_experiment(original).trials]


@pytest.fixture(autouse=True)
def no_unpickling(original, monkeypatch):
    def refuse(*_):
        raise AssertionError("Something was unpickled.")

    monkeypatch.setattr(pickle, "loads", refuse)


def test_status_counts_trials_and_names_the_best_and_the_failures(run, ids):
    output = printed("status", run)
    assert "not running\n3 trials: 1 failed, 2 finished\n" in output
    assert f"Best: loss=2, trial {ids[0]} at iteration 3" in output
    assert "ValueError: =[bold]" in output.splitlines()[-1]
    overview = as_json("status", run)
    assert [trial["trial_id"] for trial in overview["trials"]] == ids
    assert overview["best"]["metrics"]["odd"] == "NaN"
    assert overview["best"]["parameters"]["note"] == HOSTILE


def test_status_bounds_filters_and_ranks_its_rows(run, ids):
    def listed(*options):
        return [trial["trial_id"] for trial in as_json("status", run, *options)["trials"]]

    assert listed("-n", 2) == [ids[0], ids[2]]
    assert listed("-n", 1, "--all") == ids
    assert listed("--only", "failed") == [ids[2]]
    assert listed("--ranked", "-n", 2) == ids[:2]
    assert "... and 2 more; --all" in printed("status", run, "-n", 1)
    assert json.loads(printed("status", run, "--watch", "--json"))["live"] is False


@pytest.mark.slow
def test_status_lists_twenty_trials_unless_asked_for_all(fit, tmp_path):
    fit(lambda config: {"loss": 1}, num_samples=22, reuse_actors=True, verbose=0)
    assert printed("status", tmp_path / "run").count("  finished") == 20
    assert printed("status", tmp_path / "run", "--all").count("  finished") == 22
    assert "--metric" in complaint("best", tmp_path / "run")
    assert "no checkpoint" in complaint(
        "export",
        tmp_path / "run",
        as_json("status", tmp_path / "run")["trials"][0]["trial_id"],
        "-o",
        tmp_path / "out",
        code=3,
    )


@pytest.mark.slow
def test_status_imports_nothing_that_it_does_not_need(run):
    program = f"""
import sys
from waypost._ui.cli.app import app
app(["status", {str(run)!r}], standalone_mode=False)
print(sorted({{"rich.console", "yaml", "numpy", "waypost._driver.tuner"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("\n[]\n")


@pytest.mark.slow
@pytest.mark.parametrize(("no_color", "options"), [("", []), ("1", []), ("", ["--watch"])])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, options, run):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "NO_COLOR": no_color, "TERM": "xterm"}
    command = [sys.executable, "-m", "waypost", "status", run, *options]
    subprocess.run(command, stdout=theirs, env=environment, check=True)
    os.write(theirs, b"\0")
    output = b""
    while not output.endswith(b"\0"):
        output += os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert (b"\x1b[32mfinished" in output, b"\x1b" in output) == (not no_color, not no_color)


@pytest.mark.slow
def test_users_text_stays_text(run, ids):
    for command, *rest in (
        ["status"],
        ["best"],
        ["show", ids[0], "--history"],
        ["show", ids[2]],
        ["logs", ids[2]],
        ["logs", ids[2], "--json"],
        ["status", "--json"],
        ["export", "-o", "-"],
    ):
        output = waypost_says(command, run, *rest).output
        assert "[bold]x[/bold]" in output
        assert output.replace("\n", "").isprintable()


def test_show_and_best_give_the_config_and_both_checkpoints(run, ids):
    best = as_json("best", run)
    assert best == as_json("show", run, "best") == as_json("show", run, best["name"])
    assert best["config"]["model"] == {"kind": "<class '_io.StringIO'>", "depth": 2}
    assert best["checkpoint"] == str(run / "trials" / ids[0] / "checkpoint_000002")
    assert best["best_checkpoint"].endswith("checkpoint_000001")
    assert [row["loss"] for row in as_json("show", run, ids[1], "--history")["history"]] == [
        4,
        0,
        5,
    ]
    assert as_json("best", run, "--scope", "all")["trial_id"] == ids[1]
    assert as_json("best", run, "--metric", "gain", "--mode", "min")["trial_id"] == ids[1]
    assert "raise ValueError" in printed("show", run, ids[2])


def test_mistakes_get_a_message_and_a_code(run, ids, tmp_path):
    assert "inside it: run" in complaint("status", tmp_path)
    assert "no experiment" in complaint("pause", tmp_path / "absent")
    assert "fits 3 trials" in complaint("show", run, ids[0][:4])
    assert "no trial 'nope'" in complaint("logs", run, "nope")
    assert "--mode" in complaint("best", run, "--metric", "gain")
    assert "Did you mean 'loss'?" in complaint(
        "best", run, "--metric", "los", "--mode", "min", code=3
    )
    assert "has ended" in complaint("pause", run, ids[0])
    assert "--iterations" in complaint("extend", run, ids[0])
    assert "'auto'" in complaint("rescale", run, ids[0], "many")
    assert "NAME=VALUE" in complaint("retry", run, "--resource", "gpu")
    assert "Did you mean 'rate'?" in complaint("clone", run, ids[0], "--set", "rat=1")
    assert "checkpoint_000002" in complaint("pin", run, ids[0], 9)
    assert "no checkpoint" in complaint(
        "pin", run, ids[0], run / "trials" / ids[1] / "checkpoint_000000"
    )
    assert "--key" in complaint("export", run, "-o", "-", "--key", "model")
    assert "Cannot read" in complaint("run", tmp_path / "absent.yaml")
    (tmp_path / "file").touch()
    assert "file" in complaint("export", run, "-o", tmp_path / "file/in/out.csv", code=6)


def test_logs_give_each_stream_and_its_tail(run, ids):
    result = waypost_says("logs", run, ids[2], "--follow")
    assert "\n100%\ncareful\n" in result.stdout and "ValueError" in result.stdout
    assert "--- error ---" in result.stderr
    assert printed("logs", run, ids[0], "--stream", "stdout", "-n", 1) == "100%\n"
    assert as_json("logs", run, ids[0], "--stream", "stderr") == {
        "stream": "stderr",
        "line": "careful",
    }


def test_a_log_that_leads_out_of_the_trial_is_not_read(run, ids, tmp_path):
    (tmp_path / "private").write_text("private")
    (run / "trials" / ids[0] / "error.txt").symlink_to(tmp_path / "private")
    assert "outside the trial's directory" in complaint("logs", run, ids[0])


def test_a_growing_log_gives_each_line_once_and_whole(tmp_path):
    log = LogFile(str(path := tmp_path / "stdout"))
    assert list(log.new_lines(False)) == []
    path.write_bytes(b"one\ncaf\xc3")
    assert list(log.new_lines(False)) == ["one"]
    path.write_bytes(b"one\ncaf\xc3\xa9\nlast")
    assert list(log.new_lines(True)) == ["café", "last"]


def test_checkpoints_are_listed_pinned_and_collected(run, ids):
    printed("pin", run, ids[0], 0)
    rows = as_json("checkpoints", run, ids[0])
    assert [row["iteration"] for row in rows] == [1, 2, 3]
    assert all(400_000 <= row["shared_bytes"] < row["bytes"] for row in rows[1:])
    assert "it is pinned" in printed("checkpoints", run).splitlines()[1]
    assert "Would delete 1 of 6" in printed("gc", run, "--dry-run", "--num-to-keep", 1)
    printed("unpin", run, ids[0], rows[0]["path"])
    assert len(stored(run / "trials" / ids[0])) == 3
    assert sum(row["deleted"] for row in as_json("gc", run, "--num-to-keep", 1)) == 2
    assert stored(run / "trials" / ids[0]) == ["checkpoint_000001", "checkpoint_000002"]


def test_damage_is_named_and_not_exported(run, ids, tmp_path):
    assert as_json("verify", run) == {"problems": []}
    flip_last_byte(min((run / "trials" / ids[0] / "checkpoint_000001").glob("*.safetensors")))
    assert "checkpoint_000001" in waypost_says("verify", run, code=4).stdout
    assert "checkpoint_000001" in complaint("export", run, "-o", tmp_path / "out", code=4)


def test_a_checkpoint_is_exported_as_a_directory_or_one_file(run, ids, tmp_path):
    printed("export", run, ids[1], "-o", tmp_path / "out", "--checkpoint", "latest")
    assert Checkpoint(tmp_path / "out").load_into({"model": {"step": None}})["model"]["step"] == 3
    file = tmp_path / "new/model.safetensors"
    assert "'other'" in complaint("export", run, "-o", file)
    printed("export", run, "-o", file, "--key", "model")
    assert safetensors.numpy.load_file(file)["step"] == 2
    assert "--force" in complaint("export", run, "-o", file, "--key", "model")
    printed("export", run, "-o", file, "--key", "model", "--checkpoint", 0, "--force")
    assert safetensors.numpy.load_file(file)["step"] == 1


def test_the_pieces_of_ranks_are_joined_without_unpickling(tmp_path):
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    model = {"w": np.arange(3.0), "own": PerRank(np.ones(2)), "size": 3}
    saved = Checkpoint(
        of(state={"model": model}, other=Unloadable()).to_directory(tmp_path / "saved")
    )
    file = saved.to_safetensors(tmp_path, "state/model")
    tensors = {name: each.tolist() for name, each in safetensors.numpy.load_file(file).items()}
    assert tensors == {"w": [0, 1, 2], "own": [1, 1]}


@pytest.mark.slow
def test_a_sharded_tensor_is_exported_whole(fit, tmp_path):
    def train_sharded(config):
        import torch
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        torch.distributed.init_process_group("gloo")
        weights = distribute_tensor(torch.arange(5.0), init_device_mesh("cpu", (2,)), [Shard(0)])
        tune.report({}, checkpoint=of(model={"w": weights}, other=io.StringIO))

    fit(tune.with_workers(train_sharded, 2))
    printed("export", tmp_path / "run", "-o", file := tmp_path / "w.safetensors", "--key", "model")
    assert safetensors.numpy.load_file(file)["w"].tolist() == [0, 1, 2, 3, 4]


def test_results_are_exported_as_csv_without_formulas(run, ids, tmp_path):
    printed("export", run, "-o", tmp_path / "trials.csv")
    header, *rows = csv.reader(io.StringIO(whole := (tmp_path / "trials.csv").read_text()))
    assert whole == printed("export", run, "-o", "-")
    assert not any(cell.startswith("=") for row in (header, *rows) for cell in row)
    first = dict(zip(header, rows[0], strict=True))
    assert (first["gain"], first["config/model/depth"]) == ("-2", "2")
    assert first["config/note"].startswith("'=[bold]")
    assert [row[:2] for row in rows] == [
        [ids[0], "TERMINATED"],
        [ids[1], "TERMINATED"],
        [ids[2], "ERROR"],
    ]
    history = csv.DictReader(io.StringIO(printed("export", run, ids[1], "-o", "-", "--history")))
    assert [row["loss"] for row in history] == ["4", "0", "5"]


@pytest.mark.slow
def test_printed_csv_is_utf8_in_any_locale(fit):
    results = fit(tune.command(["echo", "loss=1"]), {"word": "漢"})
    command = [sys.executable, "-m", "waypost", "export", results.experiment_path, "-o", "-"]
    environment = {**os.environ, "PYTHONIOENCODING": "latin-1"}
    assert "漢" in subprocess.check_output(command, env=environment).decode()


def test_odd_arguments_are_refused(run):
    assert "UTF-8" in complaint("best", run, "--metric", "\udcff", "--mode", "min")
    assert "Name one" in complaint("report", run, "-o", "-")


def test_an_ended_experiment_takes_commands_for_its_next_run(run, ids):
    assert "No search is running" in waypost_says("retry", run, "--resource", "memory=1MB").stderr
    assert as_json("extend", run, ids[1], "--iterations", 9) == {"trials": [ids[1]]}
    changes = ["--set", "rate=1e-4", "--set", "model/depth=[1, two]", "--set", "note=a: #b"]
    [new] = as_json("clone", run, "best", "--checkpoint", 1, "--iterations", 5, *changes)["trials"]
    clone = as_json("show", run, new)
    config = clone["config"]
    assert (config["rate"], config["model"]["depth"], config["note"]) == (1e-4, [1, "two"], "a: #b")
    assert clone["checkpoint"].endswith(f"{ids[0]}/checkpoint_000001")
    assert clone["waiting"] == "no search is running"
    assert "trained as" in printed("show", run, new)
    printed("rescale", run, new, 0)
    assert as_json("show", run, new)["waiting"] == "paused by hand"
    assert as_json("stop", run)["trials"] == [ids[1], ids[2], new]


@pytest.mark.slow
def test_extend_reads_a_wider_space_from_a_file(fit, tmp_path):
    def configs(**options):
        grid = fit(lambda config: None, {"x": tune.grid_search([1])}, resume=True, **options)
        return [result.config["x"] for result in grid]

    assert configs() == [1]
    (tmp_path / "wider.yaml").write_text("space: {x: {grid_search: [1, 2]}}")
    printed("extend", tmp_path / "run", "--space", tmp_path / "wider.yaml")
    assert configs() == [1, 2]


def test_an_experiment_in_a_bucket_is_read_from_there(original, ids, tmp_path, monkeypatch):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.put(str(original), bucket := f"/{tmp_path.name}/run", recursive=True)
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    remote = _buckets.stored_path(bucket, memory)
    assert as_json("best", remote)["checkpoint"] == f"{bucket}/trials/{ids[0]}/checkpoint_000002"
    assert printed("logs", remote, ids[0], "--stream", "stderr") == "careful\n"
    printed("export", remote, "-o", file := tmp_path / "model.safetensors", "--key", "model")
    assert safetensors.numpy.load_file(file)["step"] == 2


@pytest.mark.slow
def test_the_shell_completes_commands_and_trials(run, ids):
    def completed(words):
        environment = {
            **os.environ,
            "_WAYPOST_COMPLETE": "complete_bash",
            "COMP_WORDS": f"waypost {words}",
            "COMP_CWORD": str(len(words.split())),
        }
        return subprocess.check_output(
            [sys.executable, "-m", "waypost"], env=environment, text=True
        ).split()

    assert completed("sta") == ["status"]
    assert completed(f"show {run} {ids[0][:3]}") == ids


def test_report_writes_the_page(run, ids, tmp_path):
    printed("report", run, "-o", tmp_path / "page.html")
    assert "<html" in (tmp_path / "page.html").read_text().lower()
