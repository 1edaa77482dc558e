"""`tune.run` and `tune.run_experiments`, Ray Tune's older way to run a search."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.config import CheckpointConfig
from waypost._driver.configs import FailureConfig, ResumeConfig, RunConfig, TuneConfig
from waypost._driver.tuner import Tuner
from waypost._driver.wrapping import Wrapped, with_resources
from waypost._policies.trial import Trial
from waypost._results.analysis import ExperimentAnalysis
from waypost._util import checks
from waypost._util.errors import TuneError, UsageError

_RESUME_SUFFIXES = {
    "": ResumeConfig(),
    "ERRORED": ResumeConfig(errored="resume"),
    "RESTART_ERRORED": ResumeConfig(errored="restart"),
    "ERRORED_ONLY": ResumeConfig(unfinished="skip", errored="resume"),
    "RESTART_ERRORED_ONLY": ResumeConfig(unfinished="skip", errored="restart"),
}
_OLDER_KEYWORDS = {
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_score_attr": "checkpoint_score_attribute",
}
_INSTEAD = {
    "export_formats": "Export from the trial's checkpoint instead.",
    "global_checkpoint_period": "Remove it, since the experiment is stored after each change.",
    "loggers": "Pass a LoggerCallback in callbacks=. The JSON, CSV and TensorBoard ones are on.",
    "sync_to_driver": "Remove it, and give a storage_path that every node can reach.",
    "upload_dir": "Give the bucket as storage_path=.",
}
_MAX_NAMED_FAILURES = 10


class Experiment:
    """A search for `tune.run` or `tune.run_experiments`. `options` are keywords of `tune.run`."""

    def __init__(self, name: str, run: Any, **options: Any) -> None:
        self.name = name
        self._run = run
        self._options = options


def run(
    run_or_experiment: Any,
    *,
    config: Mapping[str, Any] | None = None,
    resources_per_trial: Any = None,
    max_failures: int = 0,
    fail_fast: bool | str = False,
    restore: Any = None,
    resume: bool | str | None = None,
    resume_config: ResumeConfig | None = None,
    raise_on_failed_trial: bool = True,
    **options: Any,
) -> ExperimentAnalysis:
    """Run a search of the space `config`. `options` are the arguments of TuneConfig and RunConfig.

    Each trial begins from the checkpoint `restore`, with its iterations counted from 1. `resume`
    continues the experiment called `name`: True or "AUTO", which may end in "+ERRORED",
    "+RESTART_ERRORED", "+ERRORED_ONLY" or "+RESTART_ERRORED_ONLY".
    """
    if isinstance(run_or_experiment, list):
        if len(run_or_experiment) != 1:
            raise UsageError("tune.run takes one experiment. Use tune.run_experiments for several.")
        run_or_experiment = run_or_experiment[0]
    if isinstance(run_or_experiment, Experiment):
        given = {key: value for key, value in locals().items() if key in _OWN_KEYWORDS}
        return run(run_or_experiment._run, **_merged_options(run_or_experiment, given | options))
    resume_config = _resume_config(resume, resume_config)
    raises = checks.flag("raise_on_failed_trial", raise_on_failed_trial)
    options["checkpoint_config"] = _checkpoint_config(options)
    options["failure_config"] = _failure_config(options, FailureConfig(max_failures, fail_fast))
    options["resume"] = resume_config is not None
    tune_config, run_config = _take(TuneConfig, options), _take(RunConfig, options)
    _refuse_others(options)
    trainable = run_or_experiment
    if resources_per_trial not in (None, {}):
        trainable = with_resources(trainable, resources_per_trial)
        if isinstance(run_or_experiment, Wrapped) and run_or_experiment.resources is not None:
            _warn_of_replaced("with_resources", "resources_per_trial")
    tuner = Tuner(trainable, param_space=config, tune_config=tune_config, run_config=run_config)
    plan = tuner._plan
    plan.choices = resume_config._choices() if resume_config else {}
    if restore is not None:
        plan.initial_checkpoint = (
            restore if isinstance(restore, Checkpoint) else Checkpoint(restore)
        ).path
    grid = tuner.fit()
    analysis = ExperimentAnalysis._of(grid)
    if raises and grid.num_errors:
        failed = [str(trial) for trial in analysis.trials if trial.status == Trial.ERROR]
        raise TuneError(
            f"Trials did not complete: {', '.join(failed[:_MAX_NAMED_FAILURES])}"
            f"{', ...' * (len(failed) > _MAX_NAMED_FAILURES)}. The results are in "
            f"{grid.experiment_path}; raise_on_failed_trial=False returns them."
        ) from grid.errors[0]
    return analysis


_OWN_KEYWORDS = frozenset(run.__kwdefaults__ or ())


def run_experiments(
    experiments: Experiment | Sequence[Experiment] | Mapping[str, Mapping[str, Any]],
    scheduler: Any = None,
    *,
    concurrent: bool = True,
    **options: Any,
) -> list[Trial]:
    """Run them one after another, and return all their trials. `options` are as for `run`."""
    if isinstance(experiments, Mapping):
        experiments = [Experiment(name, **spec) for name, spec in experiments.items()]
    several = [experiments] if isinstance(experiments, Experiment) else experiments
    return [trial for each in several for trial in run(each, scheduler=scheduler, **options).trials]


def _warn_of_replaced(name: str, winner: str) -> None:
    checks.ignored(name, f"{name} has no effect, since {winner} replaces it. Give only one.")


def _merged_options(experiment: Experiment, given: dict[str, Any]) -> dict[str, Any]:
    own = {**experiment._options, "name": experiment.name}
    defaults = run.__kwdefaults__ or {}
    for name in sorted(given.keys() & own.keys()):
        value = given[name]
        is_same = value is own[name] or (
            isinstance(value, str | int | float) and value == own[name]
        )
        if not (is_same or value is defaults.get(name)):
            _warn_of_replaced(name, f"the Experiment's own {name}")
    return given | own


def _failure_config(options: dict[str, Any], from_keywords: FailureConfig) -> Any:
    given = options.get("failure_config")
    if given is None or from_keywords == FailureConfig():
        return given or from_keywords
    if given != from_keywords:
        _warn_of_replaced("failure_config", "max_failures or fail_fast")
    return from_keywords


def _resume_config(resume: bool | str | None, config: ResumeConfig | None) -> ResumeConfig | None:
    checks.instance("resume_config", config, ResumeConfig, "a ResumeConfig")
    if config is None:
        return _parse_resume(resume)
    if resume not in (None, True, "AUTO"):
        _warn_of_replaced("resume", "resume_config")
    return config


def _parse_resume(resume: bool | str | None) -> ResumeConfig | None:
    if not resume:
        return None
    start, _, suffix = ("AUTO" if resume is True else str(resume)).partition("+")
    if start in _RESUME_SUFFIXES and not suffix:
        start, suffix = "AUTO", start
    if start not in ("AUTO", "LOCAL") or suffix not in _RESUME_SUFFIXES:
        endings = ", ".join(f"'+{each}'" for each in _RESUME_SUFFIXES if each)
        raise UsageError(
            f"resume must be True or 'AUTO', which may end in {endings}, not {resume!r}."
        )
    return _RESUME_SUFFIXES[suffix]


def _checkpoint_config(options: dict[str, Any]) -> CheckpointConfig:
    """Build the config, taking the older keywords out of `options`.

    Under `tune.run`, a class saves at its end only if it is asked to.
    """
    config = options.get("checkpoint_config") or CheckpointConfig()
    config = CheckpointConfig(**config) if isinstance(config, Mapping) else config
    if not isinstance(config, CheckpointConfig):
        raise UsageError(f"checkpoint_config must be a CheckpointConfig, not {config!r}.")
    checks.instance("checkpoint_score_attr", options.get("checkpoint_score_attr"), str, "a name")
    for older, name in _OLDER_KEYWORDS.items():
        if options.get(older) and getattr(config, name) not in (None, 0, options[older]):
            _warn_of_replaced(name, older)
    if options.get("keep_checkpoints_num") == 0:
        checks.ignored(
            "keep_checkpoints_num", "keep_checkpoints_num=0 sets no limit. Pass 1 or more."
        )
    changes: dict[str, Any] = {
        "num_to_keep": options.pop("keep_checkpoints_num", None) or config.num_to_keep,
        "checkpoint_frequency": options.pop("checkpoint_freq", 0) or config.checkpoint_frequency,
        "checkpoint_at_end": checks.flag(
            "checkpoint_at_end", options.pop("checkpoint_at_end", False)
        )
        or bool(config.checkpoint_at_end),
    }
    if attribute := options.pop("checkpoint_score_attr", None):
        changes["checkpoint_score_attribute"] = attribute.removeprefix("min-")
        if attribute.startswith("min-"):
            changes["checkpoint_score_order"] = "min"
    return dataclasses.replace(config, **changes)


def _take(kind: Any, options: dict[str, Any]) -> Any:
    names = [field.name for field in dataclasses.fields(kind)]
    return kind(**{name: options.pop(name) for name in names if name in options})


def _refuse_others(options: dict[str, Any]) -> None:
    options.pop("queue_trials", None)  # Trials always wait for their resources.
    if not options.pop("export_formats", None) and not options:
        return
    name = next(iter(options), "export_formats")
    known = [field.name for kind in (TuneConfig, RunConfig) for field in dataclasses.fields(kind)]
    hint = _core.did_you_mean(name, [*known, *_OWN_KEYWORDS])
    advice = f" {_INSTEAD[name]}" if name in _INSTEAD else hint
    raise UsageError(f"tune.run does not take {name}=.{advice}")
