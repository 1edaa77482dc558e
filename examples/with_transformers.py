"""Tunes a tiny BERT under Hugging Face's Trainer. Kill it and run it again: it continues."""

import sys
from typing import Any

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from waypost import tune
from waypost.tune.integration.transformers import prepare_trainer

EPOCHS = 4


def sentences(seed: int) -> list[dict[str, torch.Tensor]]:
    """The label says whether token 1 occurs."""
    tokens = torch.randint(1, 12, (128, 8), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": row, "labels": (row == 1).any().long()} for row in tokens]


def build_model() -> Any:
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    return BertForSequenceClassification(BertConfig(vocab_size=12, num_attention_heads=2, **sizes))


def train(config: dict[str, Any]) -> None:
    arguments = TrainingArguments(
        output_dir="trainer",
        learning_rate=config["lr"],
        num_train_epochs=EPOCHS,
        eval_strategy="epoch",
        save_strategy="no",  # The trial's checkpoints are enough.
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(
        model_init=build_model,
        args=arguments,
        train_dataset=sentences(0),
        eval_dataset=sentences(1),
    )
    prepare_trainer(trainer)  # Reports, saves and resumes.
    trainer.train()


results = tune.Tuner(
    train,
    param_space={"lr": tune.loguniform(1e-3, 3e-2)},
    tune_config=tune.TuneConfig(
        metric="eval_loss",
        mode="min",
        num_samples=4,
        seed=0,
        scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS, reduction_factor=2, promote=True),
    ),
    run_config=tune.RunConfig(
        name="transformers", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
winner = BertForSequenceClassification.from_pretrained(f"{best.checkpoint.path}/checkpoint")
print(f"Reloaded a model of {winner.num_parameters()} parameters")
print(f"Its loss is {best.metrics['eval_loss']:.4f}")
