"""Says what to use in place of the parts of Ray that Waypost lacks."""

from waypost import _core

_NEEDS_RAY = "Run that part with Ray itself, in a script that is not started with as-ray."
_INSTEAD = {
    f"ray.{name}": advice
    for advice, names in {
        "For tasks and actors, use concurrent.futures, or make each task a trial of tune.Tuner.": (
            "ObjectRefGenerator actor cancel get_actor kill method remote wait"
        ),
        "Load the data in the trainable, or pass it with tune.with_parameters.": (
            "data train.DataConfig train.get_dataset_shard air.session.get_dataset_shard"
        ),
        _NEEDS_RAY: (
            "_private autoscaler cluster_utils dag job_submission rllib serve util.client "
            "util.collective util.dask util.spark util.state workflow"
        ),
        "Use tune.get_context().": "get_runtime_context runtime_context",
        "Catch waypost.WaypostError, or waypost.TrialError for a trial's.": (
            "exceptions train.TrainingFailedError train.base_trainer"
        ),
        "Use multiprocessing or concurrent.futures.": (
            "util.ActorPool util.actor_pool util.multiprocessing util.queue"
        ),
        "Use joblib's own backends.": "util.joblib",
        "Ask for resources with tune.with_resources.": (
            "util.accelerators util.get_current_placement_group util.placement_group "
            "util.scheduling_strategies"
        ),
        "Read the 'node_ip' of a result.": "util.get_node_ip_address",
        "Start the search, which names what it cannot pickle.": "util.inspect_serializability",
        "Use ray.cluster_resources().": "nodes",
        "Install Ray, whose examples then run as they are.": "tune.examples",
        "Remove it.": "tune.utils.wait_for_gpu tune.utils.util.wait_for_gpu",
        "Pass a subclass of tune.logger.LoggerCallback in callbacks=.": (
            "air.integrations.comet tune.logger.DEFAULT_LOGGERS tune.logger.Logger "
            "tune.logger.UnifiedLogger tune.logger.aim"
        ),
        "Use ray.air.integrations.keras.": "air.callbacks.keras",
        "Use ray.train.huggingface.transformers in a TorchTrainer's loop.": (
            "train.huggingface.HuggingFaceTrainer train.huggingface.TransformersTrainer"
        ),
        "Fit the estimator in a trainable.": "train.sklearn",
        "Call xgboost.train in a trainable, with tune.integration.xgboost.": "train.xgboost",
        "Call lightgbm.train in a trainable, with tune.integration.lightgbm.": "train.lightgbm",
        "Use tune.with_workers, which gives each rank torchrun's variables.": (
            "train.data_parallel_trainer train.horovod train.tensorflow"
        ),
        "Use RayDDPStrategy.": (
            "train.lightning.RayDeepSpeedStrategy train.lightning.RayFSDPStrategy"
        ),
        "Use torch.autocast and torch.amp.GradScaler.": (
            "train.torch.accelerate train.torch.backward train.torch.prepare_optimizer"
        ),
        "Give the TorchTrainer to the Tuner as its trainable.": "tune.integration.ray_train",
        "Use TPESearch, GPSearch or AutoSearch of waypost.tune.search, or OptunaSearch.": " ".join(
            f"tune.{package}.{library}"
            for package in ("search", "suggest")
            for library in ("ax", "dragonfly", "flaml", "hebo", "nevergrad", "skopt", "zoopt")
        ),
    }.items()
    for name in names.split()
}


def explain_missing(name: str, siblings: list[str]) -> str:
    advice = (
        _INSTEAD.get(name)
        or _core.did_you_mean(name.rpartition(".")[2], siblings).strip()
        or "docs/from-ray.md lists what to use instead."
    )
    return f"`ray` is Waypost here, which has no {name}. {advice}"
