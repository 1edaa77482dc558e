"""The page as one file."""

import contextlib
import os
from typing import Any

from waypost import _core
from waypost._buckets import is_cached
from waypost._ui.page.document import render
from waypost._ui.page.texts import read_texts
from waypost._util.errors import StorageError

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
    """None for a trial that is left out. The best and those that failed come first."""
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
    """An earlier report stays whole until the new one is. A pipe or a device is written to."""
    if os.path.exists(output) and not os.path.isfile(output):
        with open(output, "wb") as file:
            file.write(document)
        return
    target = os.path.realpath(output)
    draft = f"{target}.{os.getpid()}.partial"
    try:
        with open(draft, "wb") as file:
            file.write(document)
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
