"""`waypost checkpoints`, `pin`, `unpin` and `gc` for a manager."""

import errno
from typing import Any

from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.manager.reading import Row, Run, title_of
from waypost._ui.cli.manager.status import shown_time
from waypost._ui.cli.retention_options import RetentionOptions
from waypost._ui.cli.sizes import shown_size
from waypost._util.errors import StorageError


def checkpoints(run: Run, as_json: bool) -> None:
    rows, used = run.storage()
    if as_json:
        terminal.print_json(rows)
        return
    header = [
        "checkpoint",
        "step",
        "saved",
        "size",
        "shared",
        run.summary["metric"],
        "kept because",
    ]
    cells = [_cells(row) for row in rows]
    filled = [place for place in range(len(header)) if any(each[place] for each in cells)]
    if rows:
        header, *cells = ([each[place] for place in filled] for each in (header, *cells))
        terminal.print_rendered(terminal.table(header, cells))
    saved = sum(row["bytes"] for row in rows) - used
    sharing = f"; sharing unchanged tensors saves {shown_size(saved)}" * bool(saved)
    terminal.say(f"{text.plural(len(rows), 'checkpoint')} in {shown_size(used)}{sharing}.")


def _cells(row: Row) -> list[str]:
    return [
        row["name"],
        _step(row),
        shown_time(row["time"]),
        shown_size(row["bytes"]),
        shown_size(row["shared_bytes"]) if row["shared_bytes"] else "",
        "" if row["score"] is None else text.cell(row["score"]) + " (best)" * row["best"],
        f"gc would delete it: {row['reason']}" if row["deleted"] else row["reason"],
    ]


def _step(row: Row) -> str:
    return "" if row["step"] is None else f"{row['step']}{'+' * row['mid_step']}"


def set_pinned(run: Run, verb: str, word: str | None, as_json: bool) -> None:
    run.refresh_to_change()
    row = run.find(word or "latest")
    _send(run, verb=verb, checkpoint=row["name"])
    if as_json:
        terminal.print_json({key: row[key] for key in ("name", "step", "path")})
    else:
        terminal.say(f"{verb.capitalize()}ned {run.shown_path}/{title_of(row)}")


def gc(run: Run, options: RetentionOptions, *, dry_run: bool, as_json: bool) -> None:
    run.refresh_to_change()
    settings = None
    if options.are_given():
        score = run.summary["metric"], run.summary["mode"] or "max"
        if options.metric or options.mode:
            score = run.objective(options.metric, options.mode)
            # With a misspelt name every checkpoint would rank last, and the best be deleted.
            run.best(*score)
        settings = dict(options.config(run.summary["settings"] or {}, score)._settings())
    if dry_run:
        plan = run.storage(settings)[0]
    else:
        plan = run.with_paths(_send(run, verb="gc", checkpoints=settings))
    if as_json:
        terminal.print_json(plan)
        return
    rows = [(row["name"], _step(row), row["reason"]) for row in plan if row["deleted"]]
    if rows:
        terminal.print_rendered(terminal.table(("checkpoint", "step", "goes because"), rows))
    verb = "Would delete" if dry_run else "Deleted"
    terminal.say(f"{verb} {len(rows)} of {text.plural(len(plan), 'checkpoint')}.")
    for row in plan:
        if row["deferred"]:
            terminal.note(f"{title_of(row)} is still there: {row['reason']}.")


def _send(run: Run, **command: Any) -> Any:
    try:
        return run.directory.send(command)
    except StorageError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StorageError(
            f"{error} A command needs a few kilobytes. It is safe to delete by hand a checkpoint "
            "that `waypost gc --dry-run` lists."
        ) from None
