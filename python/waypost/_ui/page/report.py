"""Writes the page as one self-contained file."""

import os
from pathlib import Path
from typing import Any

from waypost import _core
from waypost._buckets import is_cached
from waypost._ui.page.document import render
from waypost._ui.page.texts import read_texts
from waypost._util.errors import StorageError
from waypost._util.paths import replacing

_TEXT_BUDGET = 4 << 20
_LEAST_FOR_A_TRIAL = 4 << 10
_MOST_FOR_A_TRIAL = 128 << 10
_MAX_DOWNLOADED_TRIALS = 200


def write_report(path: str, output: str) -> None:
    """Write the page for the experiment at `path`, with all that it needs inside."""
    data, index = _core.read_page_data(path)
    document = render(path, data, texts=_texts_within_budget(path, index))
    try:
        _write(output, document)
    except OSError as error:
        raise StorageError(f"Cannot write the report to {output}: {error.strerror}.") from None


def _texts_within_budget(path: str, index: dict[str, Any]) -> list[Any]:
    """Each trial's error and logs, or None. The best and the failed trials get the budget first."""
    trials = index["trials"]
    order = sorted(range(len(trials)), key=lambda n: (n != index["best"], not trials[n]["error"]))
    limit = min(max(_TEXT_BUDGET // max(len(trials), 1), _LEAST_FOR_A_TRIAL), _MOST_FOR_A_TRIAL)
    texts: list[Any] = [None] * len(trials)
    spent = 0
    for number in order[:_MAX_DOWNLOADED_TRIALS] if is_cached(path) else order:
        if spent >= _TEXT_BUDGET:
            break
        texts[number] = read_texts(path, index, number, limit)
        spent += sum(len(each["text"]) for each in texts[number])
    return texts


def _write(output: str, document: bytes) -> None:
    """Replace a regular file only once the new one is whole. Write straight to a pipe or device."""
    if os.path.exists(output) and not os.path.isfile(output):
        Path(output).write_bytes(document)
        return
    with replacing(os.path.realpath(output)) as temporary:
        Path(temporary).write_bytes(document)
