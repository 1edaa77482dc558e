import os
import random
from functools import partial
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
import torch
from cases import Pauses, cloned_cases, paused_and_moved_cases, run_python, search_cases
from interrupted import history
from safetensors.torch import load_file
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    default_data_collator,
)

import waypost
from waypost import UsageError, tune
from waypost.train.huggingface.transformers import RayTrainReportCallback, prepare_trainer

REPORTS = 4
BUILT = {"lr": 0.002, "decay": 0.01}

search = partial(search_cases, BUILT)
paused_and_moved = partial(paused_and_moved_cases, BUILT)


pytestmark = pytest.mark.usefixtures("two_cpus")

BY_STEPS = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 3, "save_steps": 3}
STREAMING = {**BY_STEPS, "max_steps": 9}
ARGUMENTS = {
    "mid_epoch": {**BY_STEPS, "max_steps": 11},
    "masked": {**BY_STEPS, "max_steps": 6},
    "accumulating": {"gradient_accumulation_steps": 2},
    "unsaved": {"save_strategy": "no"},
    "default_saves": {"save_strategy": "steps"},
    "rarer_saves": {**BY_STEPS, "eval_steps": 2, "save_steps": 4},
    "unevaluated": {"eval_strategy": "no"},
    "silent": {"eval_strategy": "no", "save_strategy": "no"},
    "constant": {"lr_scheduler_type": "constant", "warmup_steps": 0},
    "cosine": {"lr_scheduler_type": "cosine"},
    "only_model": {"save_only_model": True},
    "ranks": {"ddp_backend": "gloo"},
    "stop_between_saves": {**BY_STEPS, "save_steps": 12, "metric_for_best_model": "loss"},
    "steady": {**BY_STEPS, "max_steps": 7, "lr_scheduler_type": "constant", "warmup_steps": 0},
    **dict.fromkeys(("stream", "random_stream", "unseeded_stream", "short_stream"), STREAMING),
    "early_stop": {
        "num_train_epochs": 9,
        "metric_for_best_model": "loss",
        "restore_callback_states_from_checkpoint": True,
    },
}


class LogsDecay(TrainerCallback):
    def on_log(self, args, state, control, logs, optimizer, **event):
        if optimizer:
            logs["decay"] = optimizer.param_groups[0]["weight_decay"]
            logs["draw"] = random.random()


class Rows(torch.utils.data.IterableDataset):
    def __init__(self, data, case):
        self.data, self.case = data, case

    def __iter__(self):
        draw = {"random_stream": random, "unseeded_stream": random.Random()}.get(self.case)
        for index in range(16 if self.case == "short_stream" else 99):
            yield draw.choice(self.data) if draw else self.data[index % len(self.data)]


def mask_at_random(samples):
    batch = default_data_collator(samples)
    return batch | {"input_ids": batch["input_ids"] * (torch.rand(len(samples), 4) > 0.15)}


def build_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
    config = BertConfig(num_attention_heads=1, hidden_dropout_prob=0.3, **sizes)
    return BertForSequenceClassification(config)


def train(config, output_dir="trainer"):
    case = config["case"]
    torch.set_num_threads(1)  # Sums come out the same inside a trial and outside.
    tokens = torch.randint(1, 9, (16, 4), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row[0] % 2} for row in tokens]
    options = {
        "learning_rate": config["lr"],
        "weight_decay": config["decay"],
        "warmup_steps": 2,
        "num_train_epochs": REPORTS,
        "per_device_train_batch_size": 4,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
        "use_cpu": True,
        **ARGUMENTS.get(case.removesuffix("_unbroken"), {}),
    }
    callbacks = {
        "early_stop": [EarlyStoppingCallback(REPORTS - 1, early_stopping_threshold=9.0)],
        "stop_between_saves": [EarlyStoppingCallback(1, early_stopping_threshold=9.0)],
        "misnamed": [RayTrainReportCallback({"loss": "eval_los"})],
        "renamed": [RayTrainReportCallback({"score": "eval_loss"})],
        "unprepared": [RayTrainReportCallback()],
        "by_hand": [RayTrainReportCallback()],
    }
    trainer = Trainer(
        model_init=build_model,
        args=TrainingArguments(str(output_dir), **options),
        # Each case has a class of its own, since a warning is given once for a name.
        train_dataset=type(case, (Rows,), {})(data, case) if "stream" in case else data,
        eval_dataset=data,
        data_collator=mask_at_random if case == "masked" else None,
        callbacks=[LogsDecay(), *callbacks.get(case, [])],
    )
    if case == "by_hand" and (checkpoint := tune.get_checkpoint()):
        trainer.train(os.path.join(checkpoint.path, RayTrainReportCallback.CHECKPOINT_NAME))
    elif case in ("by_hand", "unprepared"):
        trainer.train()
    else:
        prepare_trainer(prepare_trainer(trainer)).train()
    trainer.evaluate()  # Not a report.
    return None if tune.get_context().get_trial_id() else trainer.model


def weights_of(result):
    return load_file(Path(result.checkpoint.path, "checkpoint", "model.safetensors"))


def assert_same(weights, expected, case=None):
    assert weights.keys() == expected.keys()
    assert all(torch.equal(weights[name], expected[name]) for name in expected), case


@pytest.mark.slow(seconds=21)
@pytest.mark.timeout(600)
def test_a_paused_and_moved_trial_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    cases = (
        "plain mid_epoch accumulating unsaved default_saves rarer_saves unevaluated early_stop "
        "by_hand"
    )
    for result in paused_and_moved(train, cases.split(), tmp_path):
        case = result.config["case"]
        assert history(result, "training_iteration") == [1, 2, 3, 4], case
        assert history(result, "iterations_since_restore")[2] == 1, case
        assert_same(weights_of(result), train(result.config, tmp_path / case).state_dict(), case)


@pytest.mark.slow(seconds=7)
def test_two_ranks_resume_exactly(tmp_path):
    trainable = tune.with_workers(train, 2)
    unbroken, paused = search(trainable, ["ranks_unbroken", "ranks"], tmp_path, Pauses())
    assert history(unbroken, "iterations_since_restore") == [1, 2, 3, 4]
    assert history(paused, "iterations_since_restore") == [1] * REPORTS
    assert history(paused, "step") == [2, 4, 6, 8]
    assert_same(weights_of(paused), weights_of(unbroken))


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    cases = ("constant", "plain", "cosine", "by_hand")
    changes = {case: {"lr": 0.006, "decay": 0.5} for case in cases}
    changes["stop_between_saves"] = {"lr": 0.006}
    return cloned_cases(BUILT, train, changes, tmp_path_factory.mktemp("cloned"))


@pytest.mark.slow(seconds=13)
@pytest.mark.xdist_group("transformers clones")
def test_a_clone_trains_with_its_own_settings_from_its_donors_place_in_the_schedule(cloned):
    for case in ("constant", "plain", "cosine"):
        donor, clone = cloned[case]
        assert clone.metrics["iterations_since_restore"] == 2
        assert history(clone, "learning_rate")[-2:] == pytest.approx(
            [3 * rate for rate in history(donor, "learning_rate")[-2:]]
        )
        assert history(clone, "decay")[-2:] == [0.5, 0.5]
        assert not set(history(clone, "draw")[-2:]) & set(history(donor, "draw"))
    _, by_hand = cloned["by_hand"]
    assert "Call prepare_trainer" in str(by_hand.error)


@pytest.mark.xdist_group("transformers clones")
def test_an_early_stop_between_saves_is_saved_and_only_a_clone_goes_on_from_it(cloned, tmp_path):
    donor, clone = cloned["stop_between_saves"]
    assert donor.checkpoint and history(donor, "step") == [6]
    assert_same(weights_of(donor), train(donor.config, tmp_path / "alone").state_dict())
    assert clone.metrics["step"] > 6


@pytest.mark.slow(seconds=8)
def test_what_is_reported_and_what_is_refused(tmp_path):
    cases = ["misnamed", "silent", "unprepared", "only_model", "renamed", "unsaved"]
    misnamed, silent, unprepared, only_model, renamed, unsaved = search(
        train, cases, tmp_path, Pauses()
    )
    assert "no metric 'eval_los' among those logged. Did you mean 'eval_loss'?" in str(
        misnamed.error
    )
    assert "neither evaluates nor saves" in str(silent.error)
    assert "Call prepare_trainer" in str(unprepared.error)
    assert "save_only_model" in str(only_model.error)
    assert len(history(renamed, "score")) == REPORTS and "eval_loss" not in renamed.metrics
    assert os.listdir(Path(unsaved.path, "trainer")) == []


@pytest.mark.slow(seconds=6)
def test_an_extended_trial_trains_on_and_hears_of_a_spent_schedule(tmp_path, capfd):
    cases = ["steady", "plain"]
    steady, plain = search(train, cases, tmp_path)
    experiment = waypost.open_experiment(tmp_path / "run")
    experiment.extend(steady, iterations=5)
    steady, _ = search(train, cases, tmp_path)
    assert history(steady, "step") == [3, 6, 7, 9, 12]
    assert "is spent" not in " ".join(capfd.readouterr().err.split())

    experiment.clone(plain, config={"lr": 0.001}, iterations=6)
    *_, clone = search(train, cases, tmp_path)
    assert history(clone, "step")[-2:] == [20, 24]
    assert "is spent, and ended at a rate of 0" in " ".join(capfd.readouterr().err.split())


@pytest.mark.slow(seconds=7)
def test_a_stream_resumes_exactly_or_is_warned_of(tmp_path, capfd):
    cases = ["stream", "random_stream", "unseeded_stream", "short_stream"]
    exact, *_ = search(train, cases, tmp_path, Pauses())
    output = " ".join(capfd.readouterr().err.split())
    assert [case for case in cases if f"train_dataset {case} may" in output] == cases[1:]
    assert_same(weights_of(exact), train(exact.config, tmp_path / "alone").state_dict())


@pytest.mark.parametrize("case", ["masked", "steady"])
def test_a_random_collator_is_warned_of_at_a_resume_in_mid_epoch(tmp_path, capfd, case):
    (result,) = search(train, [case], tmp_path, Pauses())
    assert result.error is None
    assert ("WAYPOST_SILENCE=batches" in capfd.readouterr().err) == (case == "masked")


def test_trials_that_share_an_output_dir_save_apart(tmp_path):
    shared = tmp_path / "shared"
    results = search(lambda config: train(config, shared), ["plain", "constant"], tmp_path)
    assert sorted(os.listdir(shared)) == [result.metrics["trial_id"] for result in results]
    for result in results:
        own = shared / result.metrics["trial_id"] / "checkpoint-16" / "model.safetensors"
        assert_same(weights_of(result), load_file(own))


def test_bad_arguments():
    with pytest.raises(UsageError, match=r"takes a transformers\.Trainer"):
        prepare_trainer(build_model())
    with pytest.raises(UsageError, match="metrics must be a name"):
        RayTrainReportCallback([1])


def test_a_missing_framework_names_the_extra():
    hide = "import sys; sys.modules.update(transformers=None, torch=None)"
    output = run_python("-c", f"{hide}; import waypost.tune.integration.transformers")
    assert "pip install 'waypost[transformers]'" in output


@pytest.mark.slow(seconds=13)
def test_the_example(tmp_path):
    output = run_python(Path(__file__).parents[2] / "examples" / "with_transformers.py", tmp_path)
    assert "4 finished" in output and "Its loss is" in output, output
