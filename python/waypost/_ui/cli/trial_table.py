"""The table of trials that `status` and `best` print."""

from collections.abc import Sequence
from typing import Any

from waypost._display import text
from waypost._ui.cli import terminal

_STOPPED_BY = {
    "scheduler": "by the scheduler",
    "searcher": "by the searcher",
    "budget": "for the budget",
    "diverged": "it diverged",
    "search_ended": "the search was ended",
    "user": "by hand",
    "repair": "by a repair",
}


class TrialTable:
    """`chosen` names the metrics and parameters to show. Without it, a few of each are shown."""

    def __init__(
        self,
        trials: list[dict[str, Any]],
        main_metrics: Sequence[str],
        chosen: Sequence[str] | None = None,
    ) -> None:
        self._trials = trials
        values = [text.all_cells(trial) for trial in trials]
        present = text.columns_of(values)
        if chosen is None:
            self._cells = text.table_cells(trials, main_metrics)
            self._columns = text.columns_of(self._cells)
        else:
            self._cells = [{key: text.cell(each) for key, each in row.items()} for row in values]
            self._columns = [each for name in chosen for each in present if each[1] == name]
        shown = {*self._columns}
        self.hidden = [
            name for kind, name in present if not shown & {(kind, name), (kind, text.cell(name))}
        ]

    def lines(self) -> list[str]:
        reasons = [_reason(trial) for trial in self._trials]
        has_reasons = any(reasons)
        header = ["trial", "status", "iter", "time", *(name for _, name in self._columns)]
        rows = (
            [
                trial["trial_id"],
                text.trial_status(trial),
                str(trial["iteration"]),
                text.duration(trial["seconds"]),
                *(row.get(column, "") for column in self._columns),
                *[reason] * has_reasons,
            ]
            for trial, row, reason in zip(self._trials, self._cells, reasons, strict=True)
        )
        return terminal.table(header + ["why"] * has_reasons, rows)


def _reason(trial: dict[str, Any]) -> str:
    if trial["status"] == "ERROR":
        headline = trial["error"]["message"].partition("\n")[0]
        return f"{trial['error']['type']}: {headline:.80}"
    broken = trial["broken_constraints"] if trial["stop_reason"] else []
    return "; ".join(
        filter(None, [trial["waiting"], _STOPPED_BY.get(trial["stop_reason"]), *broken])
    )
