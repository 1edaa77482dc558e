"""`track`, `steps` and `report` of a manager, in one process."""

import argparse
import itertools
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
from tqdm import tqdm

from support.helpers import flip_last_byte, of, output_of, wait_for
from waypost import CheckpointConfig, CheckpointManager, UsageError


class CrashError(Exception):
    pass


def train(path, steps, config=None, *, crash_at=None, evaluates=False):
    """Returns the weights, which depend on every step and on the global random state."""
    random.seed(0)
    weights = np.zeros(3)
    with CheckpointManager(path, config) as run:
        run.track(weights=weights)
        if evaluates:
            run.report({"before": weights[0]})
        for step in run.steps(steps):
            weights += random.random() * (1 + step)
            run.report({"loss": weights[0]})
            if step == crash_at:
                raise CrashError
        if evaluates:
            run.report({"after": weights[0]})
    return weights.tolist()


def kept_steps(path):
    return [each.step for each in CheckpointManager(path).checkpoints()]


@pytest.mark.parametrize("frequency", [0, 3, 100])
def test_a_resumed_run_is_the_same_run_with_each_report_once(tmp_path, caplog, frequency):
    config = CheckpointConfig(checkpoint_frequency=frequency)
    expected = train(tmp_path / "unbroken", 10, config, evaluates=True)
    for step in (1, 4, 7, 9):
        with pytest.raises(CrashError):
            train(tmp_path / "run", 10, config, crash_at=step, evaluates=True)
    for _ in range(2):
        assert train(tmp_path / "run", 10, config, evaluates=True) == expected
        history = CheckpointManager(tmp_path / "run").history()
        assert history == CheckpointManager(tmp_path / "unbroken").history()
    assert [row["step"] for row in history] == [0, *range(1, 11), 10]
    assert not caplog.text


def test_a_finished_run_can_be_extended(tmp_path):
    train(tmp_path / "run", 4)
    assert train(tmp_path / "run", 9) == train(tmp_path / "unbroken", 9)


def test_a_damaged_checkpoint_takes_its_reports_with_it(tmp_path, caplog):
    config = CheckpointConfig(checkpoint_frequency=3)
    expected = train(tmp_path, 6, config)
    flip_last_byte(next(Path(CheckpointManager(tmp_path).latest().path).glob("*.safetensors")))
    assert train(tmp_path, 6, config) == expected
    assert "passed over" in caplog.text
    assert [row["step"] for row in CheckpointManager(tmp_path).history()] == [1, 2, 3, 4, 5, 6]


def test_a_damaged_history_loses_only_the_damaged_report(tmp_path, caplog):
    train(tmp_path, 4)
    segment = next((tmp_path / "run-history").iterdir())
    segment.write_text(segment.read_text().replace('"number":1,"step":2', '"number":1,"step":7'))
    assert [row["step"] for row in CheckpointManager(tmp_path).history()] == [1, 3, 4]
    assert "Some reported metrics are lost" in caplog.text
    train(tmp_path, 6)
    caplog.clear()
    assert [row["step"] for row in CheckpointManager(tmp_path).history()] == [1, 3, 4, 5, 6]
    assert not caplog.text


def test_training_goes_on_while_the_history_cannot_be_written(tmp_path, caplog):
    (tmp_path / "run-history").touch()
    with CheckpointManager(tmp_path) as run:
        run.track(weights=np.zeros(1))
        for step in run.steps(3):
            run.report({"loss": step})
            if step == 1:
                (tmp_path / "run-history").unlink()
    assert "could not be written" in caplog.text
    assert [row["loss"] for row in run.history()] == [0, 1, 2]


def test_milestones_are_saved_whatever_the_frequency(tmp_path):
    train(tmp_path, 25, CheckpointConfig(checkpoint_frequency=7, keep_every=10, keep_last=2))
    assert kept_steps(tmp_path) == [10, 20, 21, 25]


def test_without_a_rule_only_the_managers_own_saves_are_thinned(tmp_path):
    with CheckpointManager(tmp_path, CheckpointConfig(checkpoint_frequency=1)) as run:
        run.track(weights=np.zeros(1))
        for step in run.steps(9):
            if step in (1, 3):
                run.save_after_step()
    assert kept_steps(tmp_path) == [2, 4, 8, 9]


def test_a_new_best_score_is_saved_between_the_periodic_saves(tmp_path, caplog):
    config = CheckpointConfig(2, "val", "min", checkpoint_frequency=100)
    with CheckpointManager(tmp_path, config) as run:
        run.track(weights=np.zeros(1))
        for step in run.steps(12):
            run.report({"loss": step})
            if step % 2:
                run.report({"val": abs(step - 5.5)})
    assert (kept_steps(tmp_path), run.best().step) == ([6, 8, 12], 6)
    assert run.best_checkpoints()[-1][1] == {"loss": 5, "val": 0.5}
    assert not caplog.text


@pytest.mark.parametrize(("name", "steps"), [("val/loss", 1), ("accuracy", 3)])
def test_a_score_that_is_never_reported_is_named(tmp_path, caplog, name, steps):
    with CheckpointManager(tmp_path, CheckpointConfig(1, "val_loss", "min")) as run:
        run.track(weights=np.zeros(1))
        reports = [(run.report({name: 1}), bool(caplog.text))[1] for _ in run.steps(3)]
    assert reports == [steps == 1] * 3
    assert caplog.text.count("No report has had 'val_loss'") == 1


def loop_with_break(path, until, *, before_report=False, then=lambda weights: None):
    weights = np.zeros(1)
    with CheckpointManager(path, CheckpointConfig(checkpoint_frequency=100)) as run:
        run.track(weights=weights)
        for step in run.steps():
            if before_report and step == until:
                break
            weights += 1
            run.report({"loss": weights[0]})
            if not before_report and step + 1 == until:
                break
        then(weights)
    return weights[0]


def test_a_break_after_the_report_saves_that_step(tmp_path, caplog):
    assert [loop_with_break(tmp_path, until) for until in (3, 5)] == [3, 5]
    assert kept_steps(tmp_path) == [3, 5]
    assert not caplog.text


def test_a_break_before_the_report_is_saved_and_named_at_the_resume(tmp_path, caplog):
    loop_with_break(tmp_path, 3, before_report=True)
    assert (kept_steps(tmp_path), caplog.text) == ([3], "")
    assert loop_with_break(tmp_path, 5) == 5
    assert "left its loop in step 3" in caplog.text


def test_state_that_changed_after_a_break_is_not_saved_as_that_step(tmp_path, caplog):
    loop_with_break(tmp_path, 3, then=lambda weights: weights.fill(7))
    assert kept_steps(tmp_path) == []
    assert "changed after the loop" in caplog.text


def test_a_break_is_noticed_while_a_progress_bar_holds_the_steps(tmp_path, caplog):
    weights, handler = np.zeros(1), signal.getsignal(signal.SIGTERM)
    with CheckpointManager(tmp_path, CheckpointConfig(checkpoint_frequency=2)) as run:
        run.track(weights=weights)
        bar = tqdm(run.steps(10))
        for step in bar:
            weights += 1
            run.report({"loss": 0})
            if step == 2:
                break
        assert (bar.total, signal.getsignal(signal.SIGTERM)) == (10, handler)
        run.latest().load_into({"weights": weights})
    assert kept_steps(tmp_path) == [2]
    assert "changed after the loop" in caplog.text


def test_the_steps_can_be_taken_in_slices(tmp_path, caplog):
    weights = np.zeros(1)
    with CheckpointManager(tmp_path, CheckpointConfig(checkpoint_frequency=3)) as run:
        run.track(weights=weights)
        steps = run.steps(5)
        for _ in range(3):
            for _ in itertools.islice(steps, 2):
                weights += 1
    assert [each.to_dict()["weights"][0] for each in run.checkpoints()] == [3, 5]
    assert not caplog.text


def test_a_step_that_ctrl_c_broke_is_not_saved_even_if_it_is_caught(script, tmp_path):
    start = script("""
        import waypost
        with waypost.CheckpointManager("run", waypost.CheckpointConfig(keep_every=2)) as run:
            run.track(state=[])
            try:
                for step in run.steps():
                    run.report({"loss": step})
                    if step == 2:
                        signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                pass
    """)
    output_of(start())
    assert kept_steps(tmp_path / "run") == [2]


def test_reports_are_kept_beside_saves_in_a_loop_of_the_callers_own(tmp_path):
    for first, last in [(1, 2), (3, 4)]:
        with CheckpointManager(tmp_path) as run:
            for step in range(first, last + 1):
                run.report({"loss": step})
                run.save(of(x=step), step=step)
    assert run.history() == [{"step": n, "loss": n} for n in (1, 2, 3, 4)]
    with CheckpointManager(tmp_path) as run:
        assert (run.latest().step, list(run.steps(6))) == (4, [4, 5])


def test_a_save_does_not_take_an_earlier_steps_score(tmp_path):
    with CheckpointManager(tmp_path, CheckpointConfig(1, "val", "min")) as run:
        run.report({"val": 0.1})
        run.report({"loss": 0.5})
        with pytest.raises(UsageError, match="has no 'val'"):
            run.save(of(x=1))


def test_a_report_after_the_steps_save_is_kept_once(tmp_path):
    for until in (2, 2, 3):
        with CheckpointManager(tmp_path) as run:
            run.latest()
            for step in run.steps(until):
                run.save(of(x=step))
                run.report({"loss": step})
            run.report({"test": until})
    assert [(row["step"], row.get("test")) for row in run.history()] == [
        (1, None),
        (2, None),
        (3, None),
        (3, 3),
    ]


def test_a_script_that_has_dropped_its_loop_is_told(tmp_path, caplog):
    train(tmp_path, 2)
    with CheckpointManager(tmp_path) as run:
        run.track(weights=np.zeros(3))
        run.report({"baseline": 1})
        assert not caplog.text
        run.report({"loss": 1})
    assert "neither recorded nor saved" in caplog.text


def test_without_a_loop_each_report_is_a_step(tmp_path):
    for until in (3, 5):
        state = {"epoch": 0}
        with CheckpointManager(tmp_path, CheckpointConfig(checkpoint_frequency=2)) as run:
            run.track(state=state)
            while state["epoch"] < until:
                state["epoch"] += 1
                run.report({"epoch": state["epoch"]})
        assert run.latest().step == until
    assert run.history() == [{"step": n, "epoch": n} for n in range(1, 6)]


def test_steps_continues_after_what_the_caller_saved(tmp_path, caplog):
    def train_by_hand(until, *, loads=True):
        with CheckpointManager(tmp_path) as run:
            total = latest.to_dict()["total"] if loads and (latest := run.latest()) else 0
            for step in run.steps(until):
                total += step
                run.report({"total": total})
                if step % 2:
                    assert run.save(of(total=total)).step == step + 1
        return total

    assert [train_by_hand(5), train_by_hand(6), caplog.text] == [10, 15, ""]
    assert [row["total"] for row in CheckpointManager(tmp_path).history()] == [0, 1, 3, 6, 10, 15]
    train_by_hand(7, loads=False)
    assert "nothing has been loaded" in caplog.text


def test_a_checkpoint_without_a_step_is_refused_with_advice_that_works(tmp_path):
    with CheckpointManager(tmp_path) as manager:
        manager.save(of(weights=np.full(3, 5.0)))
    with pytest.raises(UsageError, match=r"save\(manager.latest\(\), step="):
        train(tmp_path, 3)
    with CheckpointManager(tmp_path) as manager:
        manager.save(manager.latest(), step=3)
    assert train(tmp_path, 3) == [5, 5, 5]


def test_untracked_state_is_named(tmp_path, caplog):
    weights, forgotten = np.zeros(1), np.random.default_rng(0)
    with CheckpointManager(tmp_path) as run:
        run.track(weights=weights)
        for _ in run.steps(3):
            weights += forgotten.random()
    assert "Add forgotten=forgotten to track()" in caplog.text


def test_misuse_is_refused(tmp_path):
    with CheckpointManager(tmp_path) as run:
        with pytest.raises(UsageError, match="call track first"):
            run.save_after_step()
        with pytest.raises(UsageError, match="report takes a dict"):
            run.report(0.3)
        run.track(weights=np.zeros(1))
        with pytest.raises(UsageError, match="could not resume from another checkpoint"):
            run.save(of(other=1))
        assert list(run.steps(1)) == [0]
        with pytest.raises(UsageError, match="one steps loop"):
            run.steps(2)
        with pytest.raises(UsageError, match="track before steps"):
            run.track(late=[])
    with pytest.raises(UsageError, match="is closed"):
        run.report({"loss": 1})
    with pytest.raises(UsageError, match="writes nothing"):
        train(tmp_path / "memory", 1, CheckpointConfig(num_to_keep=0))


def test_a_notebook_cell_can_run_twice_and_the_signals_are_given_back(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    weights = np.zeros(1)
    first = CheckpointManager(tmp_path, CheckpointConfig(checkpoint_frequency=1))
    first.track(weights=weights)
    steps = first.steps(5)
    assert [next(steps), next(steps)] == [0, 1]
    second = CheckpointManager(tmp_path)
    second.track(weights=weights)
    assert list(second.steps(3)) == [1, 2]
    assert signal.getsignal(signal.SIGTERM) == before
    first.close()
    second.close()


SIGNALLED = """
import os, sys, numpy, waypost
if "handler" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: print("own handler at", run.latest().step))
weights = numpy.zeros(1)
with waypost.CheckpointManager("run", waypost.CheckpointConfig(checkpoint_frequency=100)) as run:
    run.track(weights=weights)
    if "early" in sys.argv:
        os.kill(os.getpid(), signal.SIGTERM)
        print("went on")
    for step in run.steps(6):
        if step == int(sys.argv[1]):
            os.kill(os.getpid(), int(sys.argv[2]))
        weights += 1
print("ended with", weights[0])
"""


def test_a_signal_saves_when_the_step_ends_and_exits_with_its_number(script, tmp_path):
    start = script(SIGNALLED)
    assert output_of(start(-1, "early"), -signal.SIGTERM) == ""
    for step, number in [(0, signal.SIGUSR1), (2, signal.SIGTERM), (5, signal.SIGHUP)]:
        output = output_of(start(step, int(number), "handler"), 128 + number)
        assert f"continue from step {step + 1}" in output
        assert ("own handler at 3" in output) == (number == signal.SIGTERM)
        assert CheckpointManager(tmp_path / "run").latest().to_dict()["weights"] == step + 1
    assert "ended with 6.0" in output_of(start(-1))


@pytest.mark.slow(seconds=8)
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_signal_to_a_loaders_workers_too_saves_in_mid_epoch(script, tmp_path, method):
    start = script(f"""
        import multiprocessing, os, waypost

        def main():
            from waypost import elastic
            from waypost._single_run import run as limits
            limits._LONG_STEP_BATCHES, limits._LONG_STEP_SECONDS = 2, 0
            multiprocessing.set_start_method({method!r})
            seen = []
            loader = elastic.DataLoader(
                range(40), 4, shuffle=True, num_workers=1, persistent_workers=True
            )
            config = waypost.CheckpointConfig(checkpoint_frequency=1, keep_every=1)
            with waypost.CheckpointManager("run", config) as run:
                run.track(loader=loader, seen=seen)
                for epoch in run.steps(2):
                    for batch in loader:
                        seen += batch.tolist()
                        run.report(dict(seen=len(seen)))
                        if len(seen) == 52:
                            os.system("kill -TERM 0")  # As from a scheduler, and not the parent.
                            (worker,) = multiprocessing.active_children()
                            worker.join(0.3)
                            assert worker.is_alive()
            assert sorted(seen) == sorted([*range(40)] * 2)

        if __name__ == "__main__":
            main()
    """)
    output_of(start(start_new_session=True), 128 + signal.SIGTERM)
    manager = CheckpointManager(tmp_path / "run")
    assert [len(each.to_dict()["seen"]) for each in (manager.at(1), manager.latest())] == [40, 52]
    if method == "fork":
        output_of(start())
        assert [row["seen"] for row in manager.history()] == list(range(4, 81, 4))
        assert kept_steps(tmp_path / "run") == [1, 2]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_other_children_can_still_be_terminated_during_a_run_and_after_it(script, method):
    start = script(f"""
        import multiprocessing, signal, time, waypost

        def wait(has_begun):
            has_begun.set()
            time.sleep(600)

        def check():
            context = multiprocessing.get_context({method!r})
            child = context.Process(target=wait, args=[has_begun := context.Event()])
            child.start()
            has_begun.wait()
            child.terminate()
            child.join()
            assert child.exitcode == -signal.SIGTERM

        if __name__ == "__main__":
            with waypost.CheckpointManager("run") as run:
                run.track(state=[])
                for step in run.steps(1):
                    check()
            check()
    """)
    output_of(start())


def test_a_step_that_accumulates_over_an_endless_loader_is_saved_whole(tmp_path):
    from waypost import elastic

    loader = elastic.DataLoader(range(12), 1)
    batches = (batch for _ in itertools.count() for batch in loader)
    with CheckpointManager(tmp_path, CheckpointConfig(keep_last=100)) as run:
        run.track(loader=loader, seen=(seen := []))
        for _ in run.steps(5):
            for _ in range(3):
                seen.append(int(next(batches)))
                run.wait()
    assert all(len(each.to_dict()["seen"]) == 3 * each.step for each in run.checkpoints())


@pytest.mark.parametrize("spans_steps", [True, False])
def test_a_pass_over_a_plain_loader_that_spans_steps_is_named(tmp_path, caplog, spans_steps):
    from torch.utils.data import DataLoader

    loader = DataLoader(range(8))
    with CheckpointManager(tmp_path) as run:
        run.track(seen=(seen := []))
        for _, batch in zip(run.steps(5), loader if spans_steps else range(5), strict=False):
            seen.append(int(batch) + len(list(loader)) + int(next(iter(loader))))
    assert ("goes on from step to step" in caplog.text) == spans_steps


def test_tracked_arguments_that_a_resume_would_undo_are_named(tmp_path, caplog):
    for lr, began in [(0.1, 1), (0.1, 2), (0.5, 3)]:
        assert not caplog.text
        with CheckpointManager(tmp_path) as run:
            run.track(args=argparse.Namespace(lr=lr), state={"began": began})
            list(run.steps(1))
    assert "was given as 0.5, and the checkpoint's 0.1 was restored" in caplog.text


def test_a_break_in_a_manager_that_is_never_closed_is_named(script):
    start = script("""
        import waypost
        run = waypost.CheckpointManager("run")
        run.track(state=[])
        for step in run.steps():
            break
    """)
    assert "the manager was never closed" in output_of(start())


def test_moving_later_checkpoints_away_rolls_the_run_back(tmp_path):
    config = CheckpointConfig(checkpoint_frequency=2, keep_last=3)
    expected = train(tmp_path / "run", 6, config)
    for later in CheckpointManager(tmp_path / "run").checkpoints()[1:]:
        Path(later.path).rename(tmp_path / str(later.step))
    assert train(tmp_path / "run", 3) != expected
    assert [row["step"] for row in CheckpointManager(tmp_path / "run").history()] == [1, 2, 3]
    assert train(tmp_path / "run", 6) == expected


def test_a_plain_save_that_has_returned_survives_sigterm(script, tmp_path):
    start = script("""
        import os, time, numpy, waypost
        manager = waypost.CheckpointManager("run")
        for step in (1, 2, 3):
            manager.save(waypost.Checkpoint.from_dict({"w": numpy.full(2**21, step)}), step=step)
        if not (child := os.fork()):
            os.kill(os.getpid(), signal.SIGTERM)
            os._exit(0)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1000)
    """)
    output_of(start(), -signal.SIGTERM)
    assert kept_steps(tmp_path / "run") == [1, 2, 3]


def test_an_evaluator_gets_each_checkpoint_until_the_run_has_finished(script, tmp_path):
    trainer = script("""
        import sys, numpy, waypost
        weights = numpy.zeros(1)
        config = waypost.CheckpointConfig(checkpoint_frequency=2, keep_last=1)
        with waypost.CheckpointManager("run", config) as run:
            run.track(weights=weights)
            for step in run.steps(6):
                if step in (2, 4):
                    input()
                weights += 1
    """)(stdin=-1)
    seen = []
    manager = CheckpointManager(tmp_path / "run")
    for checkpoint in manager.new_checkpoints():
        if checkpoint.step < 6:
            os.write(trainer.stdin.fileno(), b"\n")
            wait_for(lambda old=checkpoint.step: manager.checkpoints()[-1].step > old)
        seen.append((checkpoint.step, checkpoint.to_dict()["weights"][0]))
    assert seen == [(2, 2), (4, 4), (6, 6)]
    output_of(trainer)


def test_following_plain_saves_ends_at_the_timeout(tmp_path):
    with CheckpointManager(tmp_path) as manager:
        for step in (10, 20, 30):
            manager.save(of(x=step), step=step)
    assert [each.step for each in manager.new_checkpoints(after=10, timeout=0)] == [20, 30]
    assert list(manager.new_checkpoints(after=30, timeout=0.01)) == []
