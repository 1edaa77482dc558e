"""What a Tuner needs of Ray Train's trainers, and how large they ask to be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._util import checks
from waypost._util.errors import UsageError

if TYPE_CHECKING:
    from waypost._driver.configs import RunConfig

LOOP_CONFIG = "train_loop_config"


@dataclass
class ScalingConfig:
    """A trainer's ranks: a number or `(least, most)`, and the resources of each.

    By default a rank has one CPU, or with `use_gpu` one GPU. `trainer_resources` reserves nothing,
    since a trial has no process besides its ranks.
    """

    num_workers: int | tuple[int, int] = 1
    use_gpu: bool = False
    resources_per_worker: Mapping[str, float] | None = None
    placement_strategy: str = "PACK"
    trainer_resources: Mapping[str, float] | None = None

    def _resources(self) -> dict[str, float]:
        checks.instance("resources_per_worker", self.resources_per_worker, Mapping, "a dict")
        checks.instance("trainer_resources", self.trainer_resources, Mapping, "a dict")
        if self.placement_strategy != "PACK":
            checks.ignored(
                "placement_strategy",
                f"placement_strategy={self.placement_strategy!r} has no effect, since the executor "
                "places the ranks. Remove it.",
            )
        use_gpu = checks.flag("use_gpu", self.use_gpu)
        given = _core.normalize_resources(dict(self.resources_per_worker or {}))
        gpus = [v for k, v in (self.resources_per_worker or {}).items() if k in ("GPU", "gpu")]
        if gpus and bool(gpus[0]) != use_gpu:
            raise UsageError(
                f"use_gpu is {use_gpu}, but resources_per_worker asks for {gpus[0]} GPUs. Change "
                "one of the two."
            )
        return {"GPU": 1.0, **given} if use_gpu else given or {"CPU": 1.0}


class Trainer:
    """A trainable that brings its own workers, run config and first checkpoint."""

    _trainable: Callable[..., Any]
    _run_config: "RunConfig | None"
    _first_checkpoint: Checkpoint | None

    def _check_space(self, space: Any) -> None:
        for key in space if isinstance(space, Mapping) else ():
            if key == "scaling_config":
                raise UsageError(
                    "scaling_config cannot be searched. Give it to the trainer, and run a search "
                    "for each size."
                )
            if key != LOOP_CONFIG:
                raise UsageError(
                    f"A trainer's loop would never see {key!r}. Nest its parameters: "
                    f"param_space={{{LOOP_CONFIG!r}: {{{key!r}: ...}}}}."
                )

    def _run_config_beside(self, tuners: "RunConfig | None") -> "RunConfig | None":
        if tuners and self._run_config and tuners is not self._run_config:
            checks.ignored(
                "run_config",
                "The trainer's run_config has no effect, since the Tuner's replaces it. Give only "
                "one.",
            )
        return tuners or self._run_config
