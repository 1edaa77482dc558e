"""Notes in a Transformers or PEFT model's state what an export needs for `from_pretrained`.

The note is an attribute of the state, so it follows the state into an average. See docs/formats.md.
"""

import contextlib
import json
import sys
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

from waypost._checkpoint import in_place, sharding, stateful, wrappers
from waypost._checkpoint.object_graph import is_module

# For each model: its state's names, and the files of adapters that they give. Finding those takes
# many walks over the model, for which each save would wait.
_known_adapters: weakref.WeakKeyDictionary[Any, tuple[list[str], dict[str, Any]]] = (
    weakref.WeakKeyDictionary()
)


def annotate(state: dict[str, Any], readers: Mapping[str, in_place.StateReader]) -> None:
    if not ("transformers.modeling_utils" in sys.modules or "peft" in sys.modules):
        return
    from waypost._checkpoint.stored_tree import PRETRAINED

    for name, reader in readers.items():
        for keys, part in reader.stateful_parts():
            own = state[name]
            for key in keys:
                own = own[key]
            if type(own) is not OrderedDict or (model := _model_in(part)) is None:
                continue
            try:
                record = _record_of(model, own)
            except Exception as error:  # The checkpoint matters more than its export.
                record = {"problem": f"{type(error).__name__}: {error}"}
            setattr(own, PRETRAINED, record)


def _class_in(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def _model_in(part: Any) -> Any:
    kinds = (
        _class_in("transformers.modeling_utils", "PreTrainedModel"),
        _class_in("peft", "PeftModel"),
    )
    while is_module(part) and not isinstance(part, kinds):
        children = dict(part.named_children())
        is_wrapper = len(children) == 1 and not wrappers.plain_name(
            next(iter(children)), wrappers.wrapped_in(part) or ()
        )
        part = children.popitem()[1] if is_wrapper else None
    return part if is_module(part) else None


def _record_of(model: Any, state: Any) -> dict[str, Any]:
    plain = wrappers.plain_names(state, getattr(state, wrappers.RECORD, None))
    if not getattr(model, "peft_config", None):
        return {"texts": _configs_of(model), "left_out": _left_out(model)}
    known_names, adapters = _known_adapters.get(model, (None, {}))
    if known_names != list(state):
        tensors = {plain[name]: each for name, each in state.items()}
        adapters = {
            _in_folder(adapter, "adapter_model.safetensors"): _adapter_of(model, adapter, tensors)
            for adapter in model.peft_config
        }
        if all(isinstance(each, str) for names in adapters.values() for each in names.values()):
            _known_adapters[model] = list(state), adapters
    texts = {
        _in_folder(adapter, "adapter_config.json"): _adapter_config(model, config)
        for adapter, config in model.peft_config.items()
    }
    return {"texts": texts, "adapters": adapters, "outside": _trained_outside(model, adapters)}


def _configs_of(model: Any) -> dict[str, str]:
    config = json.loads(model.config.to_json_string())
    # FSDP2 gives the model a class with this prefix.
    config["architectures"] = [type(model).__name__.removeprefix("FSDP")]
    config["dtype"] = str(model.dtype).removeprefix("torch.")
    texts = {"config.json": _as_text(config)}
    if model.can_generate():
        generation = json.loads(model.generation_config.to_json_string())
        generation.pop("compile_config", None)
        texts["generation_config.json"] = _as_text(generation)
    return texts


def _left_out(model: Any) -> list[str]:
    """The names that `from_pretrained` does not expect in the file."""
    left_out = sorted(getattr(model, "_keys_to_ignore_on_save", None) or ())
    for name, source in (getattr(model, "all_tied_weights_keys", None) or {}).items():
        with contextlib.suppress(AttributeError):
            if model.get_parameter(name) is model.get_parameter(source):
                left_out.append(name)
    return left_out


def _in_folder(adapter: str, file: str) -> str:
    return file if adapter == "default" else f"{adapter}/{file}"


def _adapter_of(model: Any, adapter: str, state: dict[str, Any]) -> dict[str, Any]:
    """Map each name in the adapter's file to a name in the state, or to a tensor that PEFT made."""
    import peft
    import torch

    # PEFT would gather a sharded tensor from all ranks, and only its name is needed.
    state = {
        name: torch.empty(each.shape, device="meta") if sharding.is_distributed(each) else each
        for name, each in state.items()
    }
    # PEFT looks for the names that its layers have, with any wrappers inside the model.
    live = wrappers.LiveNames(model)
    own = {wrappers.state_key(live.live(name)): each for name, each in state.items()}
    embeddings = _was_resized(model, model.peft_config[adapter]) or "auto"
    with _without_side_effects(model, model.peft_config[adapter]), torch.no_grad():
        saved = peft.get_peft_model_state_dict(
            model, state_dict=own, adapter_name=adapter, save_embedding_layers=embeddings
        )
    names = {id(each): name for name, each in state.items()}
    if any(each.is_meta and id(each) not in names for each in saved.values()):
        raise ValueError("this kind of adapter is made from tensors that are sharded")
    # Transformers' own add_adapter leaves out the prefix that PEFT's files have.
    prefix = "" if isinstance(model, peft.PeftModel) else "base_model.model."
    return {
        prefix + live.plain(name): names.get(id(each)) or each.detach()
        for name, each in saved.items()
    }


def _trained_outside(model: Any, adapters: dict[str, dict[str, Any]]) -> list[str]:
    """The parameters that are trained, and that no adapter's file has."""
    live = wrappers.LiveNames(model)
    held = {each for names in adapters.values() for each in names.values() if isinstance(each, str)}
    trained = (live.plain(name) for name, each in model.named_parameters() if each.requires_grad)
    return [name for name in trained if name not in held and "prompt_encoder" not in name]


def _was_resized(model: Any, config: Any) -> bool:
    """Whether the vocabulary differs from the base model's, as far as this machine knows."""
    try:
        if not (name := config.base_model_name_or_path or model.name_or_path):
            return False
        base = type(model.config).from_pretrained(name, local_files_only=True)
        return bool(base.vocab_size != model.config.vocab_size)
    except (AttributeError, OSError, TypeError, ValueError):
        return False


@contextlib.contextmanager
def _without_side_effects(model: Any, config: Any) -> Iterator[None]:
    """PEFT would ask the Hub about the base model, and run a prompt's encoder with its dropout."""
    with contextlib.ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        undo.callback(setattr, config, "base_model_name_or_path", config.base_model_name_or_path)
        config.base_model_name_or_path = None
        if config.is_prompt_learning:
            encoder = model.prompt_encoder
            undo.callback(stateful.set_modes, encoder, stateful.modes_of(encoder))
            encoder.eval()
        yield


def _adapter_config(model: Any, config: Any) -> str:
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    fields = config.to_dict() | {"inference_mode": True}
    if not fields.get("base_model_name_or_path"):
        fields["base_model_name_or_path"] = getattr(base, "name_or_path", None) or None
    if fields.get("task_type") is None:
        # AutoPeftModel finds the base model's class here.
        kind = next(each for each in type(base).__mro__ if not each.__name__.startswith("FSDP"))
        fields["auto_mapping"] = {
            "base_model_class": kind.__name__,
            "parent_library": kind.__module__,
        }
    return _as_text(fields)


def _as_text(fields: dict[str, Any]) -> str:
    return json.dumps(fields, indent=2, sort_keys=True, default=sorted) + "\n"
