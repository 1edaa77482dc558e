"""The endless searches that soak.py kills: python soak_search.py KIND STORAGE SEED."""

import hashlib
import sys
import time

import numpy

import waypost
from waypost import tune

STEP_SECONDS = 0.25
SLOTS = 2
POPULATION = 6
BEST_KEPT = 3
TENSOR_BYTES = 256 << 10
FIRST_LINK = "start"


def train(config):
    """Each report names the state before it and after it, so a history is a chain."""
    state = {"steps": 0, "link": FIRST_LINK}
    weights = numpy.zeros(TENSOR_BYTES, numpy.uint8)
    frozen = numpy.ones(TENSOR_BYTES, numpy.uint8)
    tune.track(state=state, weights=weights, frozen=frozen)
    trial = tune.get_context().get_trial_id()
    for _ in tune.steps():
        time.sleep(STEP_SECONDS)
        previous = state["link"]
        is_sound = bool((weights == fill_of(previous)).all() and frozen.all())
        link = hashlib.sha1(f"{previous} {trial} {config['rate']}".encode()).hexdigest()[:12]
        state.update(steps=state["steps"] + 1, link=link)
        weights[:] = fill_of(link)
        score = int(link, 16) / 16**12
        tune.report({"score": score, "previous": previous, "is_sound": is_sound, **state})


def fill_of(link):
    return 0 if link == FIRST_LINK else int(link[:2], 16)


def settings_of(kind):
    """A population that pauses and clones, or a stream of short trials."""
    if kind == "population":
        scheduler = tune.schedulers.PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=4,
            hyperparam_mutations={"rate": tune.uniform(0, 1)},
        )
        return scheduler, POPULATION, tune.CheckpointConfig(num_to_keep=1)
    scheduler = tune.schedulers.ASHAScheduler(max_t=16, grace_period=4, reduction_factor=2)
    return scheduler, -1, tune.CheckpointConfig(experiment_num_to_keep=BEST_KEPT)


def main(kind, storage, seed):
    waypost.init(num_cpus=SLOTS)
    scheduler, samples, retention = settings_of(kind)
    tune.Tuner(
        train,
        param_space={"rate": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(
            metric="score", mode="max", num_samples=samples, scheduler=scheduler, seed=int(seed)
        ),
        run_config=tune.RunConfig(
            name=kind,
            storage_path=storage,
            resume=True,
            checkpoint_config=retention,
            failure_config=tune.FailureConfig(max_failures=-1),
        ),
    ).fit()


if __name__ == "__main__":
    main(*sys.argv[1:])
