"""Formats values and progress as short text that is safe to print."""

from collections.abc import Sequence
from typing import Any, TextIO

from waypost import _core
from waypost._space.codec import unbound
from waypost._util import goal

_STATUS_WORDS = {"ERROR": "failed", "RUNNING": "running", "SAVING": "saving", "PAUSED": "paused"}
_MAX_METRICS = 4
_MAX_PARAMETERS = 6
_MAX_CELL = 40

Column = tuple[str, str]  # "metric" or "parameter", and a name.


def sanitize(text: str) -> str:
    """Remove the escape sequences and control characters that a terminal would act on."""
    return _core.terminal_text(text)


def write_line(stream: TextIO | None, text: str) -> None:
    """Write a line. A closed stream or an unencodable character must not end a search."""
    if stream is None:
        return
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        stream.write(sanitize(text).encode(encoding, "replace").decode(encoding) + "\n")
        stream.flush()
    except (OSError, ValueError):
        return


def cell(value: Any) -> str:
    text = f"{value:.5g}" if type(value) is float else str(unbound(value))
    text = " ".join(sanitize(text).split())
    return text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 3] + "..."


def duration(seconds: float) -> str:
    if not seconds >= 60 or seconds == float("inf"):
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def main_metrics(settings: dict[str, Any]) -> list[str]:
    """The metrics of a search's objectives and constraints."""
    named = (
        settings["metric"]
        or settings["scheduler"].get("metric")
        or settings.get("searcher_metrics")
    )
    return [*goal.listed(named), *(row[0] for row in settings.get("constraints", ()))]


def shown_parameters(trial: dict[str, Any]) -> dict[str, str]:
    parameters = list(trial["parameters"].items())[:_MAX_PARAMETERS]
    return {cell(path): cell(value) for path, value in parameters}


def shown_metrics(trial: dict[str, Any], main_metrics: Sequence[str]) -> dict[str, str]:
    """The metrics that are searched for, then the first few other numbers."""
    numbers = dict(_numbers(trial["metrics"], ""))
    return {cell(name): cell(numbers[name]) for name in _leading(numbers, main_metrics)}


def table_cells(
    trials: list[dict[str, Any]], main_metrics: Sequence[str]
) -> list[dict[Column, str]]:
    """A row for each trial. Each asks for a few columns, and fills those of the others too."""
    metrics = [dict(_numbers(trial["metrics"], "")) for trial in trials]
    parameters = [trial["parameters"] for trial in trials]
    wanted = {
        "metric": [name for each in metrics for name in _leading(each, main_metrics)],
        "parameter": [path for each in parameters for path in list(each)[:_MAX_PARAMETERS]],
    }
    headings = {(kind, name): cell(name) for kind, names in wanted.items() for name in names}
    return [
        {
            (kind, heading): cell(values[kind][name])
            for (kind, name), heading in headings.items()
            if name in values[kind]
        }
        for values in (
            {"metric": one, "parameter": other}
            for one, other in zip(metrics, parameters, strict=True)
        )
    ]


def trial_table(
    trials: list[dict[str, Any]], main_metrics: Sequence[str], max_columns: int | None = None
) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each trial. `max_columns` limits the metrics and parameters."""
    cells = table_cells(trials, main_metrics)
    columns = columns_of(cells)[:max_columns]
    rows = [
        [
            cell(trial["name"]),
            trial_status(trial),
            str(trial["iteration"]),
            duration(trial["seconds"]),
            *(row.get(column, "") for column in columns),
        ]
        for trial, row in zip(trials, cells, strict=True)
    ]
    return ["trial", "status", "iter", "time", *(name for _, name in columns)], rows


def all_cells(trial: dict[str, Any]) -> dict[Column, Any]:
    """All the trial's parameters and numeric metrics, under their whole names."""
    metrics = {("metric", name): value for name, value in _numbers(trial["metrics"], "")}
    return metrics | {("parameter", path): value for path, value in trial["parameters"].items()}


def columns_of(rows: list[dict[Column, Any]]) -> list[Column]:
    """The columns of all the rows, with metrics first."""
    return sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: key[0])


def _leading(numbers: dict[str, Any], main_metrics: Sequence[str]) -> list[str]:
    ordered = sorted(numbers, key=lambda name: name not in main_metrics)
    return ordered[: max(_MAX_METRICS, len(main_metrics))]


def failure_note(status: str) -> str:
    """What follows the name of the best trial."""
    return " (failed)" if status == "ERROR" else ""


def status_word(status: str) -> str:
    return {"TERMINATED": "finished", "ERROR": "failed"}.get(status, status.lower())


def trial_status(trial: dict[str, Any]) -> str:
    is_stopped = trial["stopped_early"] and trial["status"] == "TERMINATED"
    return "stopped" if is_stopped else status_word(trial["status"])


def _numbers(metrics: dict[Any, Any], prefix: str) -> list[tuple[str, Any]]:
    found = []
    for key, value in metrics.items():
        if isinstance(value, dict):
            found += _numbers(value, f"{prefix}{key}/")
        elif type(value) in (int, float):
            found.append((f"{prefix}{key}", value))
    return found


def pairs(cells: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in cells.items())


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def status_line(progress: dict[str, Any]) -> str:
    counts, total = progress["counts"], progress["total"]
    finished = counts["TERMINATED"]
    parts = [f"{finished} finished" if total is None else f"{finished} of {total} finished"]
    for status, word in _STATUS_WORDS.items():
        if counts[status]:
            parts.append(f"{counts[status]} {word}")
    if not progress["waiting"]:
        return ", ".join(parts)
    if waiting := "more" if total is None else total - sum(counts.values()) + counts["PENDING"]:
        parts.append(f"{waiting} waiting")
    return f"{', '.join(parts)} ({progress['waiting']})"


def best_line(progress: dict[str, Any]) -> str:
    if not (best := progress["best"]):
        return ""
    return (
        f"Best so far: {cell(best['metric'])}={cell(best['value'])}, "
        f"trial {best['id']}{failure_note(best['status'])} at iteration {best['iteration']}"
    )
