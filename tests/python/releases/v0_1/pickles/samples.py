"""Objects of every public class, and a search that stores code, built with public names only.

Release 0.1 pickled them into data/. The tests build them again, and compare.
"""

from pathlib import Path

import waypost
from waypost import Checkpoint, tune
from waypost.tune import schedulers, search, stopper
from waypost.tune.schedulers import resource_changing_scheduler as resizing

OBJECTIVE = {"metric": "loss", "mode": "min"}

# cloudpickle copies these by value, as it does a script's. It also records the submodules that are
# named like the attributes here, which in 0.1 are `waypost._metrics` and `waypost.tune._search`.
SCRIPT = """
import waypost
from waypost import tune
from waypost.tune import get_context, uniform

def describe(holder):
    return waypost.Checkpoint, tune.report, get_context, uniform, holder._metrics, holder._search

class Doubling(tune.Trainable):
    def setup(self, config, start):
        self.value = start

    def step(self):
        self.value *= 2
        return {"value": self.value}

trainable = tune.with_resources(tune.with_parameters(Doubling, start=3), {"cpu": 1})
"""


def train(config, offset=0):
    state = {"steps": 0}
    tune.track(state=state)
    for _ in tune.steps(3):
        state["steps"] += 1
        tune.report({"loss": config["x"] + offset})


def fail(config):
    Checkpoint.find("/absent")


def draw():
    return 0.5


def keep(config):
    return config


def name_trial(trial):
    return f"named_{trial.trial_id}"


def never(trial_id, result):
    return False


class CountsCompletions(tune.Callback):
    """Its state holds one of Waypost's objects, which callbacks.tar then pickles."""

    def __init__(self):
        self.state = {"count": 0, "domain": None}

    def on_trial_complete(self, trial, **info):
        self.state = {"count": self.state["count"] + 1, "domain": tune.uniform(0, 1)}
        Path(trial.path, "count").write_text(str(self.state["count"]))

    def get_state(self):
        return self.state

    def set_state(self, state):
        assert repr(state["domain"]) == "uniform(0, 1)"
        self.state = state


class KeepsController(schedulers.FIFOScheduler):
    def on_trial_add(self, tune_controller, trial):
        self.controller = tune_controller


class OwnASHA(schedulers.ASHAScheduler):
    def on_trial_add(self, tune_controller, trial):
        """An overridden hook makes the scheduler run in Python."""


class NoSyncer(tune.Syncer):
    def sync_up(self, local_dir, remote_dir, exclude=None):
        return True

    def sync_down(self, remote_dir, local_dir, exclude=None):
        return True

    def delete(self, remote_dir):
        return True


def domains():
    return {
        "uniform": tune.uniform(0, 1),
        "qloguniform": tune.qloguniform(1, 100, 1),
        "qrandint": tune.qrandint(0, 10, 2),
        "randn": tune.randn(),
        "choice": tune.choice([1, "two"]),
        "sample_from": tune.sample_from(draw),
    }


def used(searcher):
    """The searcher, with two trials complete and one running."""
    searcher.set_search_properties("loss", "min", {"x": tune.uniform(0, 1)})
    for trial in "abc":
        config = searcher.suggest(trial)
        if trial != "c":
            searcher.on_trial_complete(trial, {"loss": config["x"]})
    return searcher


def searchers():
    return {
        "sobol": search.SobolSearch(seed=1),
        "tpe": search.TPESearch(seed=1, n_startup_trials=1),
        "limiter": search.ConcurrencyLimiter(search.TPESearch(seed=1), 2),
        "repeater": search.Repeater(search.TPESearch(seed=1), repeat=2),
    }


def population():
    return schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=100,
        hyperparam_mutations={"x": tune.uniform(0, 1), "y": draw},
        custom_explore_fn=keep,
    )


def every_stopper():
    return stopper.CombinedStopper(
        stopper.NoopStopper(),
        stopper.FunctionStopper(never),
        stopper.MaximumIterationStopper(2),
        stopper.TimeoutStopper(3600),
        stopper.TrialPlateauStopper("loss"),
        stopper.ExperimentPlateauStopper("loss"),
    )


SEARCHES = ("searcher", "population")


def hosted_search(directory, name):
    """Between them, the two searches have every kind of part that user_code.pkl stores."""
    searcher, scheduler = searchers()["repeater"], OwnASHA()
    if name == "population":
        searcher, scheduler = None, population()
    return tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1), "y": 0.5},
        tune_config=tune.TuneConfig(
            **OBJECTIVE,
            search_alg=searcher,
            scheduler=schedulers.ResourceChangingScheduler(
                scheduler, resizing.DistributeResources(increase_by_times=0)
            ),
            num_samples=2,
            max_concurrent_trials=1,
            trial_name_creator=name_trial,
            trial_dirname_creator=name_trial,
            seed=1,
        ),
        run_config=tune.RunConfig(
            name,
            directory,
            stop=every_stopper(),
            callbacks=[CountsCompletions()],
            progress_reporter=tune.CLIReporter(),
            sync_config=tune.SyncConfig(upload_dir="nowhere:", syncer=NoSyncer()),
        ),
    )


def objects(directory):
    """Those that need no search to run, by name."""
    from waypost.tune.search.optuna import OptunaSearch

    policy = Path(directory, "policy.txt")
    policy.write_text('["a", "b", 1, 1, {"x": 0.5}, {"x": 0.25}]\n')
    retention = tune.CheckpointConfig(2, "loss", "min", max_bytes=10**9)
    loggers = ("Logger", "JsonLogger", "CSVLogger", "TBXLogger")
    errors = ("Busy", "Damaged", "Storage", "Trial", "Usage", "Waypost")
    return {
        "domains": domains(),
        "samplers": [each.get_sampler() for each in list(domains().values())[:4]],
        "log_sampler": tune.loguniform(1, 2).get_sampler(),
        "searchers": {name: used(searcher) for name, searcher in searchers().items()},
        "other_searchers": [
            search.Searcher(**OBJECTIVE),
            search.BasicVariantGenerator([{"x": 1}], random_state=1),
            OptunaSearch({"x": tune.uniform(0, 1)}, **OBJECTIVE, seed=1),
        ],
        "schedulers": [
            schedulers.TrialScheduler(),
            schedulers.FIFOScheduler(),
            schedulers.ElasticScheduler(schedulers.ASHAScheduler(**OBJECTIVE, promote=True)),
            schedulers.HyperBandScheduler(max_t=9),
            schedulers.MedianStoppingRule(grace_period=1),
            schedulers.PB2(hyperparam_bounds={"x": [0, 1]}),
            schedulers.PopulationBasedTrainingReplay(policy),
            schedulers.ResourceChangingScheduler(population()),
            resizing.DistributeResourcesToTopJob(**OBJECTIVE),
        ],
        "stoppers": [tune.Stopper(), every_stopper()],
        "callbacks": [
            tune.Callback(),
            *(getattr(tune.logger, f"{name}Callback")() for name in loggers),
        ],
        "reporters": [
            tune.ProgressReporter(),
            tune.CLIReporter(metric_columns=["loss"]),
            tune.JupyterNotebookReporter(overwrite=False),
        ],
        "configs": [
            tune.TuneConfig(**OBJECTIVE, executor=tune.executors.RayExecutor(address="auto")),
            tune.TuneConfig(executor=tune.executors.SlurmExecutor(nodes=2, requeue=True)),
            tune.RunConfig("name", "/runs", None, tune.FailureConfig(2), retention),
            tune.SyncConfig(upload_dir="nowhere:", syncer=NoSyncer()),
            tune.ResumeConfig(errored=tune.ResumeConfig.ResumeType.RESTART),
        ],
        "trainables": [
            tune.with_workers(tune.with_parameters(train, offset=1), (1, 2)),
            tune.with_resources(train, tune.PlacementGroupFactory([{"CPU": 1}, {"CPU": 2}])),
            tune.command(["true", "{x}"], cwd="/"),
            tune.Trainable({"x": 1}),
            tune.Experiment("name", train, num_samples=2),
        ],
        "in_a_trial": [tune.get_context(), next(tune.workloads(10))],
        "tuner": tune.Tuner(train, param_space={"x": 1}, run_config=tune.RunConfig("a", "/runs")),
        "errors": [getattr(waypost, f"{name}Error")("A message.") for name in errors],
    }


def loader():
    """An elastic loader that has finished one epoch."""
    from waypost import elastic

    made = elastic.DataLoader(list(range(8)), batch_size=2, shuffle=True)
    list(made)
    return made
