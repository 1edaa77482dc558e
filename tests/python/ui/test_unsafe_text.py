"""Users' text stays text in a terminal or a spreadsheet, or is refused by name."""

import csv
import io
from pathlib import Path

import pytest

from support.cli_helpers import printed
from support.helpers import of
from waypost import CheckpointConfig, CheckpointManager, UsageError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")

CELLS = {
    "=1+1": "'=1+1",
    "  @SUM(A1)": "'  @SUM(A1)",
    "\n\xa0-2": "'\n\xa0-2",
    "\x1b[0m+cmd": "'+cmd",
    "\tx": "'\tx",
    "\x1b]0;title\x07": "?]0;title?",
    "a\rb\x9b\u202e": "a?b??",
    "\udc9b2J": "?2J",
    'é, "1 = 1" 😀': 'é, "1 = 1" 😀',
}


def test_progress_csv_and_the_export_make_text_harmless_in_the_same_way(fit):
    def train(config):
        for raw in CELLS:
            tune.report({"\x1b[31m=note": raw, "number": -1})

    results = fit(train)
    progress = Path(results[0].path, "progress.csv").read_bytes().decode()
    for table in (progress, printed("export", results.experiment_path, "--history", "-o", "-")):
        rows = list(csv.DictReader(io.StringIO(table)))
        assert [row["'=note"] for row in rows] == list(CELLS.values())
        assert rows[0]["number"] == "-1"


def test_warnings_and_logs_hold_no_escape_sequence(fit, tmp_path, capsys, caplog):
    name = "\x1b]0;loss\x07"
    fit(lambda config: {name: 1}, metric=name, mode="min", stop={name: 2, "\x1b[2J": 1})
    with CheckpointManager(tmp_path / "manager", CheckpointConfig(1, name)) as manager:
        manager.save(of(x=1), {f"{name}!": 1})
    said = "".join(capsys.readouterr()) + "".join(caplog.messages)
    assert "Did you mean" in said and "\x1b" not in said


HALF = "cut \ud83d"


def test_a_lone_surrogate_is_refused_with_its_place_and_a_way_out(fit, tmp_path):
    named = r"'cut \\ud83d'.* has a lone surrogate"
    with pytest.raises(UsageError, match=named) as refusal:
        fit(print, {"prompt": HALF})
    assert "prompt" in str(refusal.value)
    for options in ({"name": HALF}, {"metric": HALF}, {"trial_name_creator": lambda _: HALF}):
        with pytest.raises(UsageError, match=named):
            fit(print, **options)
    with CheckpointManager(tmp_path / "manager") as manager, pytest.raises(UsageError, match=named):
        manager.save(of(text=HALF))

    def train(config):
        texts = {"value": {"text": HALF}, "key": {HALF: 1}}
        tune.report(texts.get(config["case"], {"text": HALF.encode(errors="replace").decode()}))

    results = fit(train, {"case": tune.grid_search(["value", "key", "followed"])})
    assert all("has a lone surrogate" in str(result.error) for result in results[:2])
    assert results[2].metrics["text"] == "cut ?"
    with pytest.raises(UsageError, match=named):
        results.get_best_result(HALF, "min")
