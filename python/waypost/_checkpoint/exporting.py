"""Exports a checkpoint: as a folder for `from_pretrained` if it holds such a model, or plainly."""

import fnmatch
import json
import os
import shutil
from collections.abc import Collection, Iterator
from typing import Any

from waypost import _core
from waypost._checkpoint import stored_tree, tensor_file
from waypost._checkpoint.contents import Contents, OnDisk
from waypost._checkpoint.loading import RANDOM_STATES_KEY
from waypost._checkpoint.object_graph import Path, shown
from waypost._checkpoint.stored_tree import PRETRAINED, StoredTree, Tensor
from waypost._util.errors import DamagedError, UsageError
from waypost._util.log import logger
from waypost._util.paths import replacing

WEIGHTS_NAME = "model.safetensors"
ADAPTER_WEIGHTS_NAME = "adapter_model.safetensors"
CONFIG_NAME = "config.json"
ADAPTER_CONFIG_NAME = "adapter_config.json"

# In the order in which `from_pretrained` prefers them.
_WEIGHTS_NAMES = (
    *(ADAPTER_WEIGHTS_NAME, "adapter_model.bin", WEIGHTS_NAME, "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
# Where the Trainer's callback puts the Trainer's files.
_TRAINER_FOLDER = "checkpoint"
# What only a resume needs: the Trainer's, DeepSpeed's and FSDP's files, and Waypost's own.
_TRAINING_FILES = (
    *("optimizer*", "*-optimizer.pt", "scheduler.pt", "scheduler.bin", "scaler.pt"),
    *("rng_state*.pth", "random_states_*.pkl", "trainer_state.json", "training_args.bin"),
    *("global_step*", "latest", "zero_to_fp32.py", "pytorch_model_fsdp*"),
    *(_core.MANIFEST_NAME, _core.METADATA_NAME, _core.PREPROCESSOR_NAME),
)


def export_file(contents: Contents, target: str, key: Any) -> None:
    """Write the tensors under `key` as one safetensors file."""
    with stored_tree.opened(contents) as tree:
        if tree.root is not None:
            tensors = tensor_file.tensors_under(tree.root, key)
        elif not (tensors := _tensors_in_model_folder(contents, tree, key)):
            raise UsageError(
                f"Checkpoint({contents}) holds files, not a dict. Export it as a directory, or "
                "read it with as_directory()."
            )
        tensor_file.write_tensors(tree, tensors, target)


def export_pretrained(contents: Contents, target: str, key: Any) -> str | None:
    """Write the Transformers or PEFT model under `key` as a folder, and return its weights' path.

    Unless there is exactly one such model, it writes nothing and returns None.
    """
    with stored_tree.opened(contents) as tree:
        if tree.root is not None:
            state = _only_model(tree.root, key)
            return None if state is None else _write_model(tree, state, target)
        if not (folder := _model_folder(contents, key)):
            return None
        tree.tensors.verify_rest()
        return _copy_model(folder, target)


def _models_in(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if PRETRAINED in stored_tree.attributes_of(node):
        yield path, node
        return
    for key, member in (stored_tree.members_of(node) or {}).items():
        yield from _models_in(member, (*path, key))


def _only_model(root: Any, key: Any) -> Any:
    path, node = stored_tree.find(root, key)
    models = dict(_models_in(node, path))
    if len(models) > 1:
        keys = ", ".join(f"'{shown(each)}'" for each in models)
        logger.warning(
            "The checkpoint holds several models: %s. For a folder that from_pretrained loads, "
            "give the key of one.",
            keys,
        )
    if len(models) != 1:
        return None
    ((place, state),) = models.items()
    members = (stored_tree.members_of(node) or {}) if place != path else {}
    others = [
        f"'{name}'"
        for name, member in members.items()
        if name not in (place[len(path)], RANDOM_STATES_KEY) and _is_model_state(member)
    ]
    if others:
        logger.warning("The export leaves out %s. Export each by its key.", ", ".join(others))
    return state


def _is_model_state(node: Any) -> bool:
    return "_metadata" in stored_tree.attributes_of(node)  # torch gives it to every state_dict.


def _write_model(tree: StoredTree, state: Any, target: str) -> str:
    record = stored_tree.attributes_of(state)[PRETRAINED]
    if problem := record.get("problem"):
        raise UsageError(
            f"The model could not be described for from_pretrained when it was saved: {problem}. "
            "Load it with load_into, and call its save_pretrained."
        )
    own = {parts[0]: each for parts, each in tensor_file.tensors_in(state) if len(parts) == 1}
    files: dict[str, dict[str, Tensor]] = {
        file: {name: own[each] if isinstance(each, str) else each for name, each in names.items()}
        for file, names in record.get("adapters", {}).items()
    }
    if outside := record.get("outside"):
        logger.warning(
            "The adapter's file lacks %d trained tensors of the base model, such as '%s'. List "
            "their layers in modules_to_save, or load the checkpoint with load_into.",
            len(outside),
            outside[0],
        )
    if not files:
        left_out = set(record["left_out"])
        files[WEIGHTS_NAME] = {
            name: each for name, each in own.items() if each.is_array and name not in left_out
        }
    weights = _prepare(target, [*files, *record["texts"]])
    for file, tensors in files.items():
        tensor_file.write_tensors(tree, tensors, os.path.join(target, file))
    for file, text in record["texts"].items():
        _core.replace_file(os.path.join(target, file), text.encode())
    return weights


def _model_folder(contents: Contents, key: Any) -> str | None:
    """The directory in a checkpoint of files that `save_pretrained` has written."""
    if not isinstance(contents, OnDisk):
        return None
    for folder in (os.path.join(contents.path, _TRAINER_FOLDER), contents.path):
        names = set(os.listdir(folder)) if os.path.isdir(folder) else set()
        # An adapter that is not called "default" has a folder of its own.
        adapters = (os.path.join(folder, name, ADAPTER_CONFIG_NAME) for name in ("", *names))
        is_whole = names & set(_WEIGHTS_NAMES) and _has_field(
            os.path.join(folder, CONFIG_NAME), "model_type"
        )
        if is_whole or any(_has_field(each, "peft_type") for each in adapters):
            if key is not None:
                raise UsageError(f"{folder} holds one model's files. Leave out the key {key!r}.")
            return folder
    return None


def _has_field(path: str, field: str) -> bool:
    """A user's own files may have the same names as those of Transformers."""
    try:
        with open(path, "rb") as file:
            return field in json.load(file)
    except (OSError, TypeError, ValueError):
        return False


def _model_files(folder: str) -> list[str]:
    return [
        path
        for path, _, is_directory in _core.list_tree(folder)
        if not is_directory
        and not any(fnmatch.fnmatchcase(path.partition("/")[0], each) for each in _TRAINING_FILES)
    ]


def _copy_model(folder: str, target: str) -> str:
    files = _model_files(folder)
    weights = _prepare(target, files)
    for file in files:
        with replacing(os.path.join(target, file)) as temporary:
            shutil.copyfile(os.path.join(folder, file), temporary)
    return weights


def _tensors_in_model_folder(contents: Contents, tree: StoredTree, key: Any) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    if folder := _model_folder(contents, key):
        for name in sorted(os.listdir(folder)):
            if name == ADAPTER_WEIGHTS_NAME or fnmatch.fnmatchcase(name, "model*.safetensors"):
                tensors |= tree.tensors_in_file(
                    os.path.relpath(os.path.join(folder, name), contents.path)
                )
    return tensors


def _prepare(target: str, files: Collection[str]) -> str:
    """Make the directories for these files, and return the path of the weights among them."""
    if any(os.path.isabs(file) or os.pardir in file.split("/") for file in files):
        raise DamagedError("The checkpoint names a model's file outside the export's directory.")
    if os.path.exists(os.path.join(target, _core.MANIFEST_NAME)):
        raise UsageError(f"{target} holds a checkpoint. Export the model to another directory.")
    for name in _WEIGHTS_NAMES:
        if name in files:
            break
        if os.path.exists(os.path.join(target, name)):
            raise UsageError(
                f"{target} has another model's {name}, which from_pretrained would load instead. "
                "Export to an empty directory."
            )
    else:
        name = next((file for file in files if os.path.basename(file) in _WEIGHTS_NAMES), "")
    for directory in {os.path.dirname(file) for file in files}:
        os.makedirs(os.path.join(target, directory), exist_ok=True)
    return os.path.join(target, name)
