"""A search by Transformers itself, which knows only Ray. It waits to be killed in its first run.

Its two trials have the same config, and only the second is interrupted.
"""

import json
import os
import time
from pathlib import Path

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

HERE = Path.cwd()
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
# Transformers leaves the random states out of these checkpoints.
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


class Watcher(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        with open(HERE / "steps", "a") as file:
            print(state.global_step, file=file)
        if len((HERE / "steps").read_text().split()) == 6 + 5:
            (HERE / "waiting").touch()
            time.sleep(100)


def build_model():
    return BertForSequenceClassification(BertConfig(vocab_size=16, **SIZES, **NO_DROPOUT))


samples = [{"input_ids": torch.tensor([i, i + 1]), "labels": i % 2} for i in range(8)]
arguments = TrainingArguments(
    "output",
    num_train_epochs=3,
    per_device_train_batch_size=4,
    eval_strategy="epoch",
    save_strategy="epoch",
    disable_tqdm=True,
    use_cpu=True,
    report_to=[],
)
trainer = Trainer(
    model_init=build_model,
    args=arguments,
    train_dataset=samples,
    eval_dataset=samples,
    callbacks=[Watcher()],
)
best = trainer.hyperparameter_search(
    hp_space=lambda _: {"learning_rate": tune.choice([0.05])},
    backend="ray",
    n_trials=2,
    scheduler=ASHAScheduler(metric="objective", mode="min", max_t=9, grace_period=9),
    max_concurrent_trials=1,
    name="run",
    storage_path=os.getcwd(),
    resume="AUTO",
)
(HERE / "best.json").write_text(json.dumps([best.objective, best.hyperparameters]))
