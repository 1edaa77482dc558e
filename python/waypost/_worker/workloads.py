"""`tune.workloads`, a training loop that is divided by validation and checkpoint periods."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from waypost import _core
from waypost._util import checks
from waypost._util.scalars import plain_numbers
from waypost._worker import session
from waypost._worker.session import WorkloadProgress

Length = int | Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """Train on `batches`, and then, if `validate` is set, validate and report.

    If `checkpoint` is set, the trial saves when the loop advances. It may also save at other times.
    """

    batches: range
    validate: bool
    checkpoint: bool


def workloads(
    length: Length,
    *,
    validation_period: Length | None = None,
    checkpoint_period: Length | None = None,
    batch_size: int | None = None,
    records_per_epoch: int | None = None,
    scheduling_unit: int = 100,
    initial_validation: bool = False,
    checkpoint_policy: str = "best",
    save: Callable[[str], object] | None = None,
) -> Iterator[Workload]:
    """A loop in place of `tune.steps`, which continues where the checkpoint left off.

    A length is a number of batches, `{"records": n}` or `{"epochs": n}`. No workload has more than
    `scheduling_unit` batches, and the trial can pause after each. `checkpoint_policy` says which
    validations are saved: "best", "all" or "none". The tracked objects are saved, or else whatever
    `save` writes into the directory that it is given.
    """
    checks.one_of("checkpoint_policy", checkpoint_policy, "best", "all", "none")
    checks.instance("save", save, Callable, "a function that fills a directory")
    trial = session.current
    settings = {
        "length": length,
        "validation_period": validation_period,
        "checkpoint_period": checkpoint_period,
        "batch_size": checks.whole_or_none("batch_size", batch_size, 1),
        "records_per_epoch": checks.whole_or_none("records_per_epoch", records_per_epoch, 1),
        "scheduling_unit": checks.whole("scheduling_unit", scheduling_unit, 1),
        "initial_validation": checks.flag("initial_validation", initial_validation),
        "checkpoint_policy": checkpoint_policy,
        "extended_to": trial.start.get("extended_to") if trial else None,
    }
    sequencer = _core.Sequencer(
        plain_numbers(settings), trial.stored_sequencer_state if trial else None
    )
    progress = WorkloadProgress(
        sequencer.state(), is_done=sequencer.is_done(), saves_best=checkpoint_policy != "none"
    )
    outside_trial = itertools.takewhile(lambda _: not progress.is_done, itertools.count())
    return _follow(
        sequencer, progress, trial.workload_steps(progress, save) if trial else outside_trial
    )


def _follow(
    sequencer: _core.Sequencer, progress: WorkloadProgress, steps: Iterator[int]
) -> Iterator[Workload]:
    for _ in steps:
        first, count, validate, progress.is_due = sequencer.next()
        progress.sequencer_state, progress.is_done = sequencer.state(), sequencer.is_done()
        yield Workload(
            batches=range(first, first + count), validate=validate, checkpoint=progress.is_due
        )
