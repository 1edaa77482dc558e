import itertools
import logging
import pickle
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

from support.helpers import bytes_on_disk, of, stored
from waypost import Checkpoint, CheckpointConfig, CheckpointManager, UsageError


def by_score(keep, order="max", **more):
    return CheckpointConfig(keep, "score", order, **more)


def name(checkpoint):
    return checkpoint.to_dict()["name"]


def best_names(manager):
    return [name(checkpoint) for checkpoint, _ in manager.best_checkpoints()]


@pytest.mark.parametrize(
    ("keep", "order", "scores", "steps"),
    [
        (2, "max", [0, 1, 2], "a/a/ ab/b/ bc/c/a"),
        (2, "max", [3, 2, 1, 0], "a/a/ ba/b/ ba/c/ ba/d/c"),
        (2, "max", [nan] * 4, "a/a/ ab/b/ bc/c/a cd/d/b"),
        (2, "max", [nan, nan, 0], "a/a/ ab/b/ bc/c/a"),
        (2, "max", [nan, 0, nan], "a/a/ ab/b/ cb/c/a"),
        (2, "max", [0, nan, nan], "a/a/ ba/b/ ca/c/b"),
        (2, "max", [1, 1, 1], "a/a/ ab/b/ bc/c/a"),
        (1, "max", [-1e300, inf, nan], "a/a/ a/b/ a/c/b"),
        (1, "max", [None], "a/a/"),
        (1, "max", [5, None, 6, 1], "a/a/ a/b/ c/c/ab c/d/"),
        (1, "min", [5, None, 1, 0], "a/a/ a/b/ c/c/ab d/d/c"),
        (None, "max", [1, 0, 2], "a/a/ ba/b/ bac/c/"),
    ],
)
def test_each_step_as_best_newest_and_deleted(tmp_path, caplog, keep, order, scores, steps):
    manager = CheckpointManager(tmp_path, by_score(keep, order))
    paths, seen = {}, []
    for letter, score in zip("abcd", scores, strict=False):
        metrics = {} if score is None else {"score": score}
        paths[letter] = Path(manager.save(of(name=letter), metrics).path)
        best, newest = "".join(best_names(manager)), name(manager.latest())
        deleted = [each for each in list(paths) if not paths[each].exists() and paths.pop(each)]
        seen.append(f"{best}/{newest}/{''.join(deleted)}")
    assert " ".join(seen) == steps
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * scores.count(None)


@pytest.mark.slow
@pytest.mark.parametrize(("order", "winner"), [("max", 3), ("min", 1)])
def test_nan_never_wins_in_any_order_at_full_speed(tmp_path, order, winner):
    for number, scores in enumerate(itertools.permutations([nan, 1, 3, 2])):
        with CheckpointManager(tmp_path / str(number), by_score(1, order)) as manager:
            for step, score in enumerate(scores):
                manager.save(of(name=score, step=step), {"score": score})
        assert (name(manager.best()), manager.latest().to_dict()["step"]) == (winner, 3)
        assert len(stored(tmp_path / str(number))) == (1 if scores[-1] == winner else 2)


@pytest.mark.parametrize(
    ("saves", "best", "kept"), [("a5 b7 c0 b9", "b", 1), ("a5 a1 b2", "a", 2), ("a1 a5", "a", 1)]
)
def test_a_source_saved_twice_is_never_lost_or_touched(tmp_path, saves, best, kept):
    manager = CheckpointManager(tmp_path / "run", by_score(1))
    for letter, score in saves.split():
        source = tmp_path / letter
        if not source.exists():
            of(name=letter).to_directory(source)
        assert name(manager.save(Checkpoint(source), {"score": int(score)})) == letter
    assert (best_names(manager), len(stored(tmp_path / "run"))) == ([best], kept)
    assert all(name(Checkpoint(tmp_path / letter)) == letter for letter, _ in saves.split())


def test_a_stored_checkpoint_can_be_saved_again(tmp_path):
    manager = CheckpointManager(tmp_path, by_score(1))
    first = manager.save(of(name="a", w=np.ones(50_000)), {"score": 1})
    manager.save(first, {"score": 2})
    manager.close()  # The save leases its source, which can put off its deletion until now.
    assert (best_names(manager), stored(tmp_path)) == (["a"], ["checkpoint_000001"])


def test_without_settings_all_stay_and_without_a_score_the_most_recent(tmp_path):
    for keep, expected in ((None, list(range(10))), (3, [7, 8, 9])):
        manager = CheckpointManager(tmp_path / str(keep), CheckpointConfig(keep, None, "min"))
        for step in range(10):
            manager.save(of(name=step))
        assert (best_names(manager), name(manager.best())) == (expected, 9)
        assert len(stored(tmp_path / str(keep))) == len(expected)


def test_memory_checkpoints_replace_each_other_and_are_never_ranked_or_kept(tmp_path):
    manager = CheckpointManager(tmp_path / "run", by_score(1))
    manager.save(of(name="m1"), {"score": 9}, "memory")
    manager.save(of(name="m2"), storage="memory")
    assert (name(manager.latest()), manager.best(), best_names(manager)) == ("m2", None, [])
    assert not (tmp_path / "run").exists()
    manager.save(of(name="p"), {"score": 1})
    assert name(manager.latest()) == "p"
    manager.save(of(name="m3"), {"score": 9}, "memory")
    assert (name(manager.latest()), best_names(manager)) == ("m3", ["p"])
    assert name(pickle.loads(pickle.dumps(manager)).latest()) == "p"
    manager.close()
    assert name(CheckpointManager(tmp_path / "run").latest()) == "p"


@pytest.mark.parametrize("cap", [None, 1_000_000, 1000], ids=["fits", "one buffer", "none"])
def test_a_memory_checkpoint_is_a_snapshot_that_later_saves_leave_alone(tmp_path, cap):
    manager = CheckpointManager(tmp_path, CheckpointConfig(max_memory_bytes=cap))
    weights, held = np.zeros(100_000), []
    for step in range(4):
        weights[:] = step
        checkpoint = of(w=weights)
        checkpoint.set_metadata({"step": step})
        manager.save(checkpoint, storage="memory")
        held.append(manager.latest())
    assert [(set(c.to_dict()["w"]), c.get_metadata()["step"]) for c in held] == [
        ({step}, step) for step in range(4)
    ]
    del held, manager
    assert not stored(tmp_path)
    assert not list(tmp_path.glob(".waypost-staging/*"))


def test_persist_memory_writes_the_winners_and_never_the_losers(tmp_path):
    everything = CheckpointManager(tmp_path / "all", persist_memory=True)
    best = CheckpointManager(tmp_path / "best", by_score(2, "min"), persist_memory=True)
    for step in range(10):
        everything.save(of(name=step), storage="memory")
        best.save(of(name=step), {"score": step}, "memory")
        if step == 1:
            best.wait()
            changed = (tmp_path / "best").stat().st_mtime_ns
    assert best_names(everything) == list(range(10))
    assert (best_names(best), name(best.latest())) == ([1, 0], 9)
    assert (tmp_path / "best").stat().st_mtime_ns == changed


@pytest.mark.parametrize("storage", ["persistent", "memory"])
def test_keeping_none_writes_nothing_and_needs_no_score(tmp_path, storage):
    manager = CheckpointManager(tmp_path / "run", by_score(0), persist_memory=True)
    for step in range(3):
        manager.save(of(name=step), storage=storage)
    assert (name(manager.latest()), manager.best(), best_names(manager)) == (2, None, [])
    assert not (tmp_path / "run").exists()


def test_without_metrics_the_score_is_the_checkpoints_own(tmp_path):
    manager = CheckpointManager(tmp_path / "run", CheckpointConfig(None, "eval/loss", "min"))
    manager.save(of(name="a", eval={"loss": np.float32(2)}))
    manager.save(Checkpoint(of(name="b", eval={"loss": 1}).to_directory(tmp_path / "b")))
    assert [metrics for _, metrics in manager.best_checkpoints()] == [
        {"eval/loss": 2},
        {"eval/loss": 1},
    ]
    for without in (of(name="c"), Checkpoint(tmp_path / "run" / "journal")):
        with pytest.raises(UsageError, match=r"has no 'eval/loss'.*pass metrics="):
            manager.save(without)
    for score in ("high", None, np.ones(2)):
        with pytest.raises(UsageError, match="'eval/loss' must be a number"):
            manager.save(of(name="d"), {"eval/loss": score})
    assert name(manager.latest()) == "b"


def test_a_pin_outlasts_tighter_settings_and_a_restart(tmp_path):
    with CheckpointManager(tmp_path, by_score(5)) as manager:
        manager.pin(manager.save(of(name="low"), {"score": 0}))
        manager.save(of(name="middle"), {"score": 1})
    with CheckpointManager(tmp_path, by_score(1, max_bytes=1)) as manager:
        assert best_names(manager) == ["low", "middle"]
        manager.save(of(name="high"), {"score": 2})
        assert best_names(manager) == ["low", "high"]
        manager.unpin(tmp_path / "checkpoint_000000")
        assert stored(tmp_path) == ["checkpoint_000002"]
        with pytest.raises(UsageError, match="not among this manager's"):
            manager.pin(tmp_path / "checkpoint_000000")


def test_a_budget_evicts_the_worst_and_counts_a_shared_file_once(tmp_path):
    frozen = np.ones(250_000)
    with CheckpointManager(tmp_path, by_score(None, max_bytes=5.5e6)) as manager:
        for score in (3, 1, 5, 4, 2, 0):
            manager.save(
                of(name=score, frozen=frozen, own=np.full(125_000, score)), {"score": score}
            )
    assert best_names(manager) == [0, 4, 5]
    assert 5e6 < bytes_on_disk(tmp_path) < 5.5e6


def test_reopening_brings_back_the_settings_the_ranks_and_the_count(tmp_path):
    with CheckpointManager(tmp_path / "old", by_score(2, "min")) as manager:
        for score in (1, 2, 3):
            manager.save(of(name=score), {"score": score, "pair": (nan, "é")})
    with CheckpointManager((tmp_path / "old").rename(tmp_path / "new")) as manager:
        assert repr(manager.best_checkpoints()[-1][1]) == "{'score': 1, 'pair': (nan, 'é')}"
        manager.save(of(name=0), {"score": 0})
    assert best_names(manager) == [1, 0]
    assert stored(tmp_path / "new") == ["checkpoint_000000", "checkpoint_000003"]


def test_a_checkpoint_that_is_being_read_is_deleted_only_afterwards(tmp_path):
    manager = CheckpointManager(tmp_path, CheckpointConfig(1))
    with manager, manager.save(of(name="read")).as_directory() as directory:
        manager.save(of(name="newer"))
        assert best_names(manager) == ["newer"]
        assert name(Checkpoint(directory)) == "read"
    assert stored(tmp_path) == ["checkpoint_000001"]


def test_what_waypost_did_not_create_is_never_deleted(tmp_path):
    of(name="mine").to_directory(tmp_path / "checkpoint_000001")
    (tmp_path / "notes").write_text("mine")
    with CheckpointManager(tmp_path, CheckpointConfig(1)) as manager:
        assert manager.latest() is None
        for step in range(3):
            Path(manager.save(of(name=step)).path, "added").write_text(str(step))
    assert stored(tmp_path) == ["checkpoint_000001", "checkpoint_000004"]
    assert (tmp_path / "kept_from_checkpoint_000003" / "added").read_text() == "1"
    assert (tmp_path / "notes").read_text() == name(Checkpoint(tmp_path / "checkpoint_000001"))
