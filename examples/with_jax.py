"""Tunes a JAX classifier with Optax on handwritten digits. Trials pause, and the best go on.

Kill it at any moment and run it again: it continues.
"""

import sys
from typing import Any

import jax
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from waypost import tune

EPOCHS = 8

images, labels = load_digits(return_X_y=True)
train_x, valid_x, train_y, valid_y = train_test_split(images / 16, labels, random_state=0)


def loss(params: Any, x: Any, y: Any) -> Any:
    logits = x @ params["w"] + params["b"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def train(config: dict[str, Any]) -> None:
    optimizer = optax.adam(config["lr"])

    def on_batch(state: Any, _: None) -> tuple[Any, None]:
        key, batch_key = jax.random.split(state["key"])
        rows = jax.random.choice(batch_key, len(train_y), (32,))
        x, y = jax.numpy.asarray(train_x)[rows], jax.numpy.asarray(train_y)[rows]
        updates, opt = optimizer.update(jax.grad(loss)(state["params"], x, y), state["opt"])
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "opt": opt, "key": key}, None

    run_epoch = jax.jit(lambda state: jax.lax.scan(on_batch, state, length=40)[0])
    params = {"w": jax.numpy.zeros((64, 10)), "b": jax.numpy.zeros(10)}
    state = {"params": params, "opt": optimizer.init(params), "key": jax.random.key(0)}
    tune.track(state=state)  # Restored here if the trial is resuming.
    for _ in tune.steps(EPOCHS):
        state.update(run_epoch(state))  # In place, since it is this dict that is tracked.
        tune.report({"loss": float(loss(state["params"], valid_x, valid_y))})


results = tune.Tuner(
    train,
    param_space={"lr": tune.loguniform(3e-3, 1e-1)},
    tune_config=tune.TuneConfig(
        metric="loss",
        mode="min",
        num_samples=3,
        seed=0,
        scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS, grace_period=2, promote=True),
    ),
    run_config=tune.RunConfig(
        name="with-jax", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
winner = best.checkpoint.to_dict()["state"]["params"]
guesses = (valid_x @ winner["w"] + winner["b"]).argmax(axis=1)
print(f"Its accuracy is {(guesses == valid_y).mean():.4f}")
