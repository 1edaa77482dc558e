"""`waypost diff`: what differs between two checkpoints."""

import math

import typer

from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json
from waypost._ui.cli.exits import Exit
from waypost._ui.cli.inspect import (
    CheckpointPath,
    Entry,
    Everything,
    Key,
    capped,
    headline,
    name_of,
    named,
    open_listing,
    short,
)
from waypost._ui.cli.sizes import shown_size

_WORDS = {"added": "only in B", "removed": "only in A"}


def diff(
    a: CheckpointPath,
    b: CheckpointPath,
    key: Key = None,
    everything: Everything = False,
    as_json: Json = False,
) -> None:
    """Show what differs between two checkpoints, and exit with 1 if anything does."""
    from waypost._checkpoint import inspection

    with open_listing(a, key) as first, open_listing(b, key) as second:
        found = inspection.compare(first, second)
    if as_json:
        sides = {"a": {"path": a, **found["a"]}, "b": {"path": b, **found["b"]}}
        terminal.print_json({**found, **sides, "entries": named(found["entries"])})
    else:
        terminal.say(f"A: {headline(a, found['a'])}", f"B: {headline(b, found['b'])}")
        _print_differences(found, everything)
    if not found["same"]:
        raise typer.Exit(Exit.FAILED)


def _print_differences(found: Entry, everything: bool) -> None:
    entries, files = found["entries"], found["files"]
    tensors = [each for each in entries if each.get("differing") and each["a"]["kind"] == "tensor"]
    tensors.sort(key=_gravity, reverse=True)
    others = [
        each for each in entries if each["change"] != "contents" or each["a"]["kind"] != "tensor"
    ]
    tables = {
        ("name", "differs", "A", "B"): list(map(_entry_cells, others)),
        ("tensor", "elements that differ", "largest", "relative", "non-finite"): list(
            map(_tensor_cells, tensors)
        ),
        ("file", "differs", "A", "B"): list(map(_file_cells, files)),
    }
    for header, rows in tables.items():
        if rows:
            terminal.print_rendered(["", *terminal.table(header, capped(rows, everything))])
    counts = f"{len(entries)} of {found['compared']} tensors and values"
    different = f"They differ in {counts}, and in {text.plural(len(files), 'other file')}."
    terminal.say("", "They hold the same." if found["same"] else different)


def _gravity(entry: Entry) -> tuple[bool, float]:
    relative = entry["relative"]
    return entry["non_finite"] > 0, math.inf if relative is None else relative


def _entry_cells(entry: Entry) -> list[str]:
    change = _WORDS.get(entry["change"]) or entry["change"]
    return [name_of(entry["path"]), change, _side(entry["a"]), _side(entry["b"])]


def _side(side: Entry | None) -> str:
    if side is None:
        return ""
    if side["kind"] == "value":
        return short(side["value"])
    if side["kind"] == "tensor":
        return f"{side['dtype']}{side['shape']}"
    return f"{side['kind']} of {shown_size(side['bytes'])}"


def _tensor_cells(entry: Entry) -> list[str]:
    sizes = (
        "" if entry[each] is None else f"{entry[each]:.3g}" for each in ("largest", "relative")
    )
    count = f"{entry['differing']:,} of {entry['elements']:,}"
    return [name_of(entry["path"]), count, *sizes, str(entry["non_finite"] or "")]


def _file_cells(file: Entry) -> list[str]:
    sizes = ("" if file[side] is None else shown_size(file[side]) for side in "ab")
    return [file["path"], _WORDS.get(file["change"]) or file["change"], *sizes]
