"""The state that an exact resume of a Keras model needs, and that a .keras file leaves out."""

import base64
import inspect
import json
import random
import zipfile
from typing import Any

import keras
import numpy

from waypost import _core
from waypost._util import random_state
from waypost._util.errors import UsageError


def fingerprint(model: Any) -> str:
    hashes = (_core.hash_bytes(_as_numpy(weight).tobytes()) for weight in model.weights)
    return _core.hash_bytes("".join(hashes).encode())


def build_as_saved(model: Any, path: str) -> None:
    """Build the model and its optimizer, which on TensorFlow `fit` does only at the first batch."""
    if not model.built:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json")).get("build_config")
        if config:
            model.build_from_config(keras.saving.deserialize_keras_object(config))
    if not model.built:
        raise UsageError("A model must be built to resume. Give it a keras.Input, or call it.")
    if model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)


def learning_rate(model: Any) -> float | None:
    """The optimizer's rate, or None for a schedule, which is code and so is never loaded."""
    rate = getattr(model.optimizer, "learning_rate", None)
    return float(_as_numpy(rate)) if isinstance(rate, keras.Variable) else None


def rescale_learning_rate(model: Any, old: float | None, new: float | None) -> None:
    """Scale the loaded rate by `new` over `old`, since callbacks may have moved it from `old`."""
    rate = learning_rate(model)
    if rate is not None and old is not None and new is not None and old != new:
        model.optimizer.learning_rate = new if old in (0, rate) else rate * new / old


def unsaved_state(model: Any) -> dict[str, Any]:
    """The random states, and the running totals of the epoch's metrics."""
    return {
        "seeds": [_as_numpy(seed).tolist() for seed in _seeds(model)],
        "metrics": [_as_numpy(total).tolist() for total in model.metrics_variables],
        "global_random": _to_json(random_state.plain_global_states()),
    }


def set_unsaved_state(model: Any, state: dict[str, Any], training_seed: int | None) -> None:
    """Restore that state. A clone's `training_seed` takes the place of the random states."""
    _assign(model.metrics_variables, state["metrics"])
    if training_seed is None:
        _assign(_seeds(model), state["seeds"])
        random_state.set_plain_global_states(_from_json(state["global_random"]))
        return
    # Layers such as Dropout draw from a seed and a counter of their own.
    draw = random.Random(training_seed)
    _assign(_seeds(model), [[draw.getrandbits(30), 0] for _ in _seeds(model)])
    random_state.seed_all(training_seed)


def will_validate(epochs: int) -> bool:
    """Whether the running `fit` validates after any of its epochs."""
    given = _locals_of_fit()
    every = given.get("validation_freq", 1)
    first = min(every, default=epochs + 1) if isinstance(every, list) else every
    return given.get("validation_data") is not None and isinstance(first, int) and first <= epochs


class Shuffling:
    """Keras seeds the order of arrays with a count of passes, which `initial_epoch` leaves at 0.

    Callbacks are not given that count, so it is found in the frame of `fit`. A version of Keras
    that has none shuffles with the global generators.
    """

    def __init__(self) -> None:
        iterator = _locals_of_fit().get("epoch_iterator")
        self._adapter: Any = getattr(iterator, "data_adapter", None)

    def passes(self) -> int | None:
        count = getattr(self._adapter, "_epoch", None)
        return count if isinstance(count, int) else None

    def set_passes(self, count: int | None) -> None:
        if count is not None and self.passes() is not None:
            self._adapter._epoch = count


def _locals_of_fit() -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _seeds(model: Any) -> list[Any]:
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


def _assign(variables: list[Any], values: list[Any]) -> None:
    # A clone may have other variables: a Dropout at rate 0 has no seed.
    if [tuple(each.shape) for each in variables] == list(map(numpy.shape, values)):
        for variable, value in zip(variables, values, strict=True):
            variable.assign(numpy.asarray(value, _as_numpy(variable).dtype))


def _as_numpy(variable: Any) -> Any:
    return keras.ops.convert_to_numpy(variable)


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {key: _to_json(member) for key, member in value.items()}
    return list(map(_to_json, value)) if isinstance(value, list | tuple) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        if "base64" in value:
            return base64.b64decode(value["base64"])
        return {key: _from_json(member) for key, member in value.items()}
    return list(map(_from_json, value)) if isinstance(value, list) else value
