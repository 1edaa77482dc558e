"""Loads a checkpoint's dict into existing objects, without a second copy where possible."""

from typing import Any

from waypost import _core
from waypost._checkpoint import comparison, foreign, in_place, object_graph, placement, renaming
from waypost._checkpoint.describe import source_of
from waypost._checkpoint.load_report import Differences, LoadReport
from waypost._checkpoint.loading import outline_and_records, stored_layout, unwrap
from waypost._checkpoint.optimizer_state import OptimizerFit
from waypost._checkpoint.reading import Reading
from waypost._checkpoint.renaming import Rename
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn


def check_arguments(target: Any, strict: Any, rename: Any) -> None:
    if not (object_graph.is_stateful(target) or (isinstance(target, dict) and target)):
        raise UsageError(
            "load_into takes a dict such as {'model': model}, or an object with load_state_dict, "
            f"not {'an empty dict' if isinstance(target, dict) else type(target).__name__}."
        )
    if not isinstance(strict, bool):
        raise UsageError(f"strict is True or False, not {strict!r}.")
    renaming.check(rename)


def load_into(
    reader: _core.Reader, target: Any, strict: bool, rename: Rename | None, *, is_dcp: bool = False
) -> LoadReport:
    root, records = outline_and_records(reader)
    differences = Differences(strict=strict)
    optimizers = OptimizerFit(
        root, records, differences, is_renamed=bool(rename), is_ordered=not is_dcp
    )
    if rename:
        root = renaming.renamed(root, rename, target)
    if _is_bare_model(unwrap(root), target):
        root = dict.fromkeys(target, root)
    if is_dcp:
        foreign.restore_keys(target, root)
    compared = comparison.Comparison(differences, optimizers)
    root = placement.place(target, compared.fit(target, root))
    reading = Reading(reader)
    loaded = reading.prepare(root)
    if compared.has_objects:
        comparison.check_objects(target, loaded)
    reading.fill()
    restorer = in_place.Restorer()
    restorer.restore(target, loaded, ())
    restorer.finish()
    if differences:
        warn("partial", f"load_into loaded only a part. {differences.report}")
    return differences.report


def load_foreign(path: str, target: Any, strict: bool, rename: Rename | None) -> LoadReport:
    """Load a file or a directory that another library wrote."""
    data = foreign.read(path, target if isinstance(target, dict) and not rename else ())
    reader = _core.Reader.of_source(source_of(data, {})) if data else None
    if reader is None:
        raise UsageError(f"{path} holds an empty dict.")
    return load_into(reader, target, strict, rename, is_dcp=foreign.is_dcp(path))


def _is_bare_model(stored: dict[Any, Any], target: Any) -> bool:
    """Whether the checkpoint is one model's state_dict, and the tree has just one model."""
    if not (isinstance(target, dict) and len(target) == 1 and target.keys().isdisjoint(stored)):
        return False
    is_flat = all(map(stored_layout, stored.values()))
    return is_flat and all(map(object_graph.is_module, target.values()))
