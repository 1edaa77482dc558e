"""`waypost repair`: rebuilds a damaged or lost journal."""

from typing import Any

from waypost import _core
from waypost._buckets import stored_path
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location
from waypost._ui.cli.manager.reading import find_run


def repair(experiment: Location, as_json: Json = False) -> None:
    """Rebuild a damaged or lost journal from the checkpoints and results. Nothing is deleted."""
    if run := find_run(experiment):
        notes = list(map(run.with_urls, run.directory.repair()))
    else:
        path = stored_path(experiment)
        notes = _core.repair_experiment(path, _default_settings(path))
    if as_json:
        terminal.print_json({"notes": notes})
    else:
        terminal.say(*notes or ["The journal agrees with every checkpoint. Nothing was changed."])


def _default_settings(path: str) -> dict[str, Any]:
    from waypost._driver.configs import RunConfig, TuneConfig
    from waypost._driver.plan import plan_search
    from waypost._driver.wrapping import resolve_trainable

    def trainable(config: Any) -> None:
        """Stands in for the search's own, and is never called."""

    plan = plan_search(path, resolve_trainable(trainable), {}, TuneConfig(), RunConfig())
    return {**plan.settings, "resources": plan.resources}
