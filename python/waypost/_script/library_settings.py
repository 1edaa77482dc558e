"""Carries the global settings of libraries other than torch that change what training computes."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from waypost._script import import_watch

_JAX_OPTIONS = (
    *("jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl"),
    *("jax_threefry_partitionable", "jax_debug_nans", "jax_debug_infs", "jax_disable_jit"),
    *("jax_numpy_rank_promotion", "jax_numpy_dtype_promotion"),
)


class _Library(NamedTuple):
    """Both functions take the library's module. `set` gets only the values that differ."""

    get: Callable[[Any], dict[str, Any]]
    set: Callable[[Any, dict[str, Any]], object]


def _get_jax(jax: Any) -> dict[str, Any]:
    values = {name: jax.config.values.get(name) for name in _JAX_OPTIONS}
    return {name: getattr(value, "value", value) for name, value in values.items()}


def _get_keras(keras: Any) -> dict[str, Any]:
    return {
        "floatx": keras.backend.floatx(),
        "epsilon": keras.backend.epsilon(),
        "image_data_format": keras.backend.image_data_format(),
        "policy": keras.mixed_precision.global_policy().name,
    }


def _set_keras(keras: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if name == "policy":
            keras.mixed_precision.set_global_policy(value)
        else:
            getattr(keras.backend, f"set_{name}")(value)


_LIBRARIES = {
    "numpy": _Library(lambda numpy: numpy.geterr(), lambda numpy, v: numpy.seterr(**v)),
    "sklearn": _Library(lambda each: each.get_config(), lambda each, v: each.set_config(**v)),
    "jax": _Library(_get_jax, lambda jax, v: [jax.config.update(*each) for each in v.items()]),
    "keras": _Library(_get_keras, _set_keras),
}


def read() -> dict[str, dict[str, Any]]:
    return {name: each.get(sys.modules[name]) for name, each in _LIBRARIES.items() if _has(name)}


def _has(name: str) -> bool:
    # Keras 2 has these functions only under tensorflow.keras.
    return name in sys.modules and (name != "keras" or hasattr(sys.modules[name], "config"))


def apply(values: dict[str, dict[str, Any]]) -> None:
    """Make the settings now, or when each library is imported."""
    for name, wanted in values.items():
        import_watch.once_imported(name, functools.partial(_apply, _LIBRARIES[name], wanted))


def _apply(library: _Library, wanted: dict[str, Any], module: Any) -> None:
    present = library.get(module)
    if differing := {k: v for k, v in wanted.items() if k in present and present[k] != v}:
        library.set(module, differing)
