"""Writes the page, or one chart, as a self-contained file."""

import os
from pathlib import Path
from typing import Any

from waypost import _core
from waypost._buckets import is_cached
from waypost._ui.page.document import render
from waypost._ui.page.feed import Feed
from waypost._ui.page.texts import read_texts
from waypost._util.errors import StorageError
from waypost._util.paths import replacing

_TEXT_BUDGET = 4 << 20
_LEAST_FOR_A_TRIAL = 4 << 10
_MOST_FOR_A_TRIAL = 128 << 10
_MAX_DOWNLOADED_TRIALS = 200


def write_report(path: str, output: str, run: _core.RunDirectory | None = None) -> None:
    """Write the page for the experiment or run at `path`, with all that it needs inside."""
    feed = Feed(path, run)
    texts = _texts_within_budget(path, feed.last.index)
    document = render(feed.page, path, feed.last.data, texts=texts, importances=feed.importances())
    _write("report", output, document)


def write_chart(figure: Any, output: str) -> None:
    """Write a Plotly figure, with Plotly's script inside."""
    _write("chart", output, figure.to_html(config={"displaylogo": False}).encode())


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


def _write(what: str, output: str, document: bytes) -> None:
    """Replace a regular file only once the new one is whole. Write straight to a pipe or device."""
    try:
        if os.path.exists(output) and not os.path.isfile(output):
            Path(output).write_bytes(document)
            return
        with replacing(os.path.realpath(output)) as temporary:
            Path(temporary).write_bytes(document)
    except OSError as error:
        raise StorageError(f"Cannot write the {what} to {output}: {error.strerror}.") from None
