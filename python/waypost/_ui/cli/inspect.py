"""`waypost inspect`: a checkpoint's tree, with shapes, dtypes, sizes and non-finite counts."""

import contextlib
import fnmatch
import glob
import os
import re
import reprlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waypost import _core
from waypost._buckets import is_cached, shown_path, stored_path
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.contents import OnDisk
from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json
from waypost._ui.cli.sizes import shown_size
from waypost._util.errors import UsageError

if TYPE_CHECKING:
    from waypost._checkpoint.inspection import Listing

Entry = dict[str, Any]

CheckpointPath = Annotated[
    str, typer.Argument(help="A checkpoint's directory or URI, or a .safetensors file.")
]
Key = Annotated[str | None, typer.Option(help="Only what is under it, such as 'model'.")]
Everything = Annotated[bool, typer.Option("--all", help="Give every entry a row of its own.")]

_MAX_ROWS = 30
_MAX_NAME = 120
_INDEX = re.compile(r"(?<![^./])\d{1,9}(?![^./])", re.ASCII)
_CHECKPOINT_NAME = re.compile(r"checkpoint_\d{6,}")


def inspect(
    checkpoint: CheckpointPath,
    key: Key = None,
    everything: Everything = False,
    as_json: Json = False,
) -> None:
    """Show what a checkpoint holds, and count its NaNs and infinities. Nothing is unpickled."""
    from waypost._checkpoint import inspection

    with open_listing(checkpoint, key) as listing:
        found = inspection.inspect(listing)
    if as_json:
        terminal.print_json({"path": checkpoint, **found, "entries": named(found["entries"])})
        return
    entries = [
        each for each in found["entries"] if everything or not inspection.is_record(each["path"])
    ]
    terminal.say(headline(checkpoint, found))
    if entries:
        header = ("name", "dtype", "shape or value", "size", "non-finite")
        rows = _tree_rows(entries, everything)
        terminal.print_rendered(["", *_indented_table(header, rows)])
    if files := found["files"]:
        cells = [[each["path"], shown_size(each["bytes"])] for each in files]
        terminal.print_rendered(["", *terminal.table(("file", "size"), capped(cells, everything))])
    terminal.say("", f"In all: {_totals(entries)}, and {text.plural(len(files), 'other file')}.")
    if unsound := [each for each in entries if each.get("nan") or each.get("infinite")]:
        cells = [[name_of(each["path"]), _non_finite([each])] for each in unsound]
        table = terminal.table(("not finite", "count"), capped(cells, everything))
        terminal.print_rendered(["", *table])


@contextlib.contextmanager
def open_listing(location: str, key: str | None) -> Iterator["Listing"]:
    from waypost._checkpoint import inspection

    with inspection.listed(_locate(location), key) as listing:
        yield listing


def _locate(location: str) -> OnDisk | str:
    path = stored_path(location)
    if not is_cached(path) and os.path.isfile(path) and path.endswith(".safetensors"):
        return path
    has_manifest = os.path.isfile(os.path.join(path, _core.MANIFEST_NAME))
    if is_cached(path):
        has_manifest = _core.fetch_checkpoint(path, allow_plain=False)
    if has_manifest:
        return OnDisk(path, committed=True, is_current=True)
    _refuse_holder_of_checkpoints(location, path)
    parent, name = os.path.split(path)
    stores = (parent, os.path.dirname(os.path.dirname(parent)))
    is_in_store = any(os.path.isdir(os.path.join(each, ".waypost-leases")) for each in stores)
    # A store's checkpoint that has lost its manifest is damaged, and not a directory of files.
    is_stored = is_in_store and os.path.isdir(path) and bool(_CHECKPOINT_NAME.match(name))
    return OnDisk(Checkpoint(location).path, committed=is_stored)


def _refuse_holder_of_checkpoints(location: str, path: str) -> None:
    patterns = (f"checkpoint_*/{_core.MANIFEST_NAME}", f"{_core.JOURNAL_NAME}/*.owner")
    if is_cached(path):
        keys = _core.list_in_bucket(path)
        manifests, claims = (fnmatch.filter(keys, each) for each in patterns)
    else:
        manifests, claims = (glob.glob(each, root_dir=path) for each in patterns)
    inside = sorted(map(os.path.dirname, manifests), key=lambda name: (len(name), name))
    is_store = bool(claims)
    if not (inside or is_store):
        return
    newest = f", such as the newest, {location.rstrip('/')}/{inside[-1]}" if inside else ""
    listing = f" `waypost checkpoints {location}` lists them." * is_store
    raise UsageError(f"{shown_path(path)} is not a checkpoint. Name one in it{newest}.{listing}")


def named(entries: list[Entry]) -> list[Entry]:
    """The entries with the `name` that --key would take."""
    return [{"name": "/".join(map(str, each["path"])), **each} for each in entries]


def name_of(path: Sequence[Any]) -> str:
    name = "/".join(map(str, path))
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 3]}..."


def headline(location: str, about: Entry) -> str:
    facts = [] if about["step"] is None else [f"step {about['step']}"]
    metrics = [f"{name}={short(value)}" for name, value in about["metrics"].items()]
    facts += metrics[:_MAX_ROWS] + ["..."] * (len(metrics) > _MAX_ROWS)
    return terminal.one_line(location + f": {', '.join(facts)}" * bool(facts))


def short(value: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 50
    shortener.maxlevel = 2
    return shortener.repr(value)


def capped(rows: list[list[str]], everything: bool) -> list[list[str]]:
    if everything or len(rows) <= _MAX_ROWS:
        return rows
    more = f"... and {len(rows) - _MAX_ROWS} more, which --all shows"
    return [*rows[:_MAX_ROWS], [more, *[""] * (len(rows[0]) - 1)]]


def _indented_table(header: Sequence[str], rows: list[tuple[bool, list[str]]]) -> list[str]:
    """A table drops a cell's leading spaces, so an indent is made of dots until it is laid out."""
    cells = [[".." * is_inner + row[0], *row[1:]] for is_inner, row in rows]
    first, *lines = terminal.table(header, cells)
    indented = zip(rows, lines, strict=True)
    return [first, *(f"  {line[2:]}" if is_inner else line for (is_inner, _), line in indented)]


def _tree_rows(entries: list[Entry], everything: bool) -> list[tuple[bool, list[str]]]:
    """A heading for each top-level container, and under it the rows of what it holds."""
    sections: dict[tuple[Any, ...], list[Entry]] = {}
    for entry in entries:
        sections.setdefault(entry["path"][:-1][:1], []).append(entry)
    headings = list(sections)
    shown = headings if everything else headings[:_MAX_ROWS]
    rows: list[tuple[bool, list[str]]] = []
    for heading in shown:
        members = sections[heading]
        if heading:
            tensors = text.plural(sum(each["kind"] == "tensor" for each in members), "tensor")
            rows.append((False, [name_of(heading), "", tensors, _size(members), ""]))
        inner = _merged_rows(members, len(heading), everything)
        rows += [(bool(heading), row) for row in capped(inner, everything)]
    if left := len(headings) - len(shown):
        rows.append((False, [f"... and {left} more, which --all shows", "", "", "", ""]))
    return rows


def _merged_rows(entries: list[Entry], depth: int, everything: bool) -> list[list[str]]:
    """Entries whose names differ only in their indexes, as those of layers do, share a row."""
    groups: dict[Any, list[tuple[str, Entry]]] = {}
    for position, entry in enumerate(entries):
        name = name_of(entry["path"][depth:])
        pattern = position if everything else (entry["kind"], *_INDEX.split(name))
        groups.setdefault(pattern, []).append((name, entry))
    rows = []
    for group in groups.values():
        members = [entry for _, entry in group]
        name = _merged_name([name for name, _ in group])
        rows.append([name, *_layout_cells(members), _size(members), _non_finite(members)])
    return rows


def _merged_name(names: list[str]) -> str:
    columns = zip(*(map(int, _INDEX.findall(name)) for name in names), strict=True)

    def span(found: re.Match[str]) -> str:
        numbers = next(columns)
        low, high = min(numbers), max(numbers)
        return found[0] if low == high else f"{{{low}..{high}}}"

    return _INDEX.sub(span, names[0]) + f" ({len(names)})" * (len(names) > 1)


def _layout_cells(entries: list[Entry]) -> list[str]:
    def common(texts: Iterator[str], noun: str) -> str:
        distinct = set(texts)
        return distinct.pop() if len(distinct) == 1 else f"{len(distinct)} {noun}"

    if (kind := entries[0]["kind"]) == "value":
        return ["", common((short(each["value"]) for each in entries), "values")]
    if kind != "tensor":
        return [kind, ""]
    shape = common((str(each["shape"]) for each in entries), "shapes")
    if (slices := max(each["slices"] for each in entries)) > 1:
        shape += f" in {slices} slices"
    if all(each["tied_to"] for each in entries):
        shape += " tied" + f" to {name_of([entries[0]['tied_to']])}" * (len(entries) == 1)
    return [common((each["dtype"] for each in entries), "dtypes"), shape]


def _size(entries: list[Entry]) -> str:
    sizes = [each["bytes"] for each in entries if "bytes" in each and not each["tied_to"]]
    return shown_size(sum(sizes)) if sizes else ""


def _non_finite(entries: list[Entry]) -> str:
    counts = {
        word: sum(each.get(field, 0) for each in entries)
        for field, word in (("nan", "NaN"), ("infinite", "inf"))
    }
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def _totals(entries: list[Entry]) -> str:
    tensors = [each for each in entries if each["kind"] == "tensor" and not each["tied_to"]]
    if not tensors:
        return "no tensors"
    soundness = f"with {counts}" if (counts := _non_finite(tensors)) else "all finite"
    return f"{text.plural(len(tensors), 'tensor')} of {_size(tensors)}, {soundness}"
