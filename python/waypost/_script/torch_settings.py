"""Reads torch's global settings in the driver, and makes them in a trial's process."""

import contextlib
import functools
import operator
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from waypost._script import import_watch


class _Setting(NamedTuple):
    """Both functions take the torch module. The values are plain, so loading needs no torch."""

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]


def _attribute(path: str) -> _Setting:
    owner, _, name = path.rpartition(".")
    return _Setting(
        operator.attrgetter(path),
        lambda torch, value: setattr(operator.attrgetter(owner)(torch), name, value),
    )


def _functions(getter: str, setter: str) -> _Setting:
    return _Setting(
        lambda torch: operator.attrgetter(getter)(torch)(),
        lambda torch, value: operator.attrgetter(setter)(torch)(value),
    )


def _default_device(torch: Any) -> str | None:
    # get_default_device would start CUDA.
    modes = torch.overrides._get_current_function_mode_stack()
    devices = [str(mode.device) for mode in modes if type(mode).__name__ == "DeviceContext"]
    return devices[-1] if devices else None


def _set_default_device(torch: Any, device: str | None) -> None:
    if device and device.startswith("cuda"):
        if not os.environ.get("CUDA_VISIBLE_DEVICES"):
            raise ValueError("they have no GPU; ask for one with tune.with_resources")
        if device not in ("cuda", "cuda:0"):
            raise ValueError("each trial numbers its own GPUs from 0")
    if device:  # Otherwise a module may have chosen the GPU that only the trial has.
        torch.set_default_device(device)


def _autocast(device: str) -> _Setting:
    def enable(torch: Any, dtype: str | None) -> None:
        torch.set_autocast_enabled(device, bool(dtype))
        if dtype:
            torch.set_autocast_dtype(device, getattr(torch, dtype))
            torch.set_autocast_cache_enabled(False)  # No block will end and clear the cache.

    return _Setting(
        lambda t: _name(t.get_autocast_dtype(device)) if t.is_autocast_enabled(device) else None,
        enable,
    )


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _enter_inference_mode(torch: Any, is_on: bool) -> None:
    _open_modes.append(mode := torch.inference_mode(is_on))
    mode.__enter__()


_open_modes: list[Any] = []

# A general setting comes before those that it also changes.
_SETTINGS = {
    "set_default_dtype": _Setting(
        lambda t: _name(t.get_default_dtype()), lambda t, v: t.set_default_dtype(getattr(t, v))
    ),
    "set_default_device": _Setting(_default_device, _set_default_device),
    "use_deterministic_algorithms": _Setting(
        lambda t: (
            t.are_deterministic_algorithms_enabled(),
            t.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda t, v: t.use_deterministic_algorithms(v[0], warn_only=v[1]),
    ),
    "inference_mode": _Setting(lambda t: t.is_inference_mode_enabled(), _enter_inference_mode),
    "set_anomaly_enabled": _Setting(
        lambda t: (t.is_anomaly_enabled(), t.is_anomaly_check_nan_enabled()),
        lambda t, v: t.set_anomaly_enabled(*v),
    ),
    "set_flush_denormal": _Setting(
        lambda _: sys.float_info.min / 2 == 0, lambda t, v: t.set_flush_denormal(v)
    ),
    "set_printoptions": _Setting(
        lambda t: dict(vars(t._tensor_str.PRINT_OPTS)),
        lambda t, v: vars(t._tensor_str.PRINT_OPTS).update(v),
    ),
    "hub.set_dir": _Setting(
        lambda t: t.hub._hub_dir and str(t.hub._hub_dir), lambda t, v: v and t.hub.set_dir(v)
    ),
    **{f"autocast.{device}": _autocast(device) for device in ("cpu", "cuda")},
    **{
        setter: _functions(getter, setter)
        for getter, setter in [
            ("is_grad_enabled", "set_grad_enabled"),
            ("is_warn_always_enabled", "set_warn_always"),
            ("get_float32_matmul_precision", "set_float32_matmul_precision"),
            ("multiprocessing.get_sharing_strategy", "multiprocessing.set_sharing_strategy"),
            ("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled"),
            *(
                (f"backends.cuda.{kernel}_sdp_enabled", f"backends.cuda.enable_{kernel}_sdp")
                for kernel in ("flash", "mem_efficient", "math", "cudnn")
            ),
            *(
                (f"__future__.get_{name}_on_conversion", f"__future__.set_{name}_on_conversion")
                for name in ("overwrite_module_params", "swap_module_params")
            ),
        ]
    },
    **{
        path: _attribute(path)
        for path in [
            "utils.deterministic.fill_uninitialized_memory",
            *(f"backends.cudnn.{n}" for n in ("enabled", "benchmark", "deterministic")),
            *(f"backends.mkldnn.{name}" for name in ("enabled", "deterministic")),
            "backends.cudnn.allow_tf32",
            "backends.cuda.matmul.allow_tf32",
            "backends.cuda.matmul.allow_fp16_accumulation",
            "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
            "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
            "backends.quantized.engine",
            "backends.fp32_precision",
            *(
                f"backends.{part}.fp32_precision"
                for part in (
                    *("cudnn", "cudnn.conv", "cudnn.rnn", "cuda.matmul"),
                    *("mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"),
                )
            ),
        ]
    },
}
_COMPILER_CONFIGS = ("torch._dynamo.config", "torch._inductor.config", "torch._functorch.config")


def read() -> dict[str, Any]:
    values: dict[str, Any] = {}
    if (torch := sys.modules.get("torch")) is None:
        return values
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Each release of torch lacks some of these.
        for name, setting in _SETTINGS.items():
            with contextlib.suppress(Exception):
                values[name] = setting.get(torch)
        for name in _COMPILER_CONFIGS:
            with contextlib.suppress(Exception):
                changed = sys.modules[name]._get_dict(skip_default=True).items()
                values[name] = {k: v for k, v in changed if type(v) in (bool, int, float, str)}
    return values


def safe_globals() -> dict[str, Any]:
    """What the script allowed `torch.load` to build. torch adds its own classes as it loads."""
    listed: list[Any] = getattr(sys.modules.get("torch.serialization"), "get_safe_globals", list)()
    return {
        str(place): each
        for place, each in enumerate(listed)
        if not getattr(each, "__module__", "").startswith(
            ("torch._", "torch.distributed", "torch.nested")
        )
    }


def apply(values: dict[str, Any], warn: Callable[[str, str, str], None]) -> None:
    """Make the settings now, or when torch is imported."""
    if values:
        import_watch.once_imported("torch", functools.partial(_apply, values, warn))
    for name in _COMPILER_CONFIGS:
        if values.get(name):
            import_watch.once_imported(name, functools.partial(_configure, values[name]))


def _apply(values: dict[str, Any], warn: Callable[[str, str, str], None], torch: Any) -> None:
    for name, setting in _SETTINGS.items():
        if name not in values or _is_set(setting, torch, values[name]):
            continue
        try:
            setting.set(torch, values[name])
        except Exception as error:
            warn(
                "torch-setting",
                f"The script has torch.{name} at {values[name]!r}, but trials do not get that "
                f"({error}). Set it inside the trainable.",
                name,
            )


def _is_set(setting: _Setting, torch: Any, value: Any) -> bool:
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return bool(setting.get(torch) == value)
    return False


def _configure(values: dict[str, Any], config: Any) -> None:
    for name, value in values.items():
        with contextlib.suppress(AttributeError):
            setattr(config, name, value)
