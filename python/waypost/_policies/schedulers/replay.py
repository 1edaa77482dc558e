"""Writes the schedule of configs that a population found, and trains with it again."""

import itertools
import json
import os
from typing import Any

from waypost import _core
from waypost._policies.schedulers.native import NativeScheduler
from waypost._space.codec import is_plain
from waypost._util.classes import built_in
from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, local_path

_MAX_POLICY_BYTES = 16 << 20


@built_in
class PopulationBasedTrainingReplay(NativeScheduler):
    """Trains with the configs in a pbt_policy_<trial id>.txt, changing them when it did.

    `config` is the first of them. It takes the place of the same keys in `param_space`.
    """

    _kind = "replay"

    def __init__(self, policy_file: PathLike) -> None:
        rows = _read_policy(local_path(policy_file))
        self.config: dict[str, Any] = rows[0][4]
        self._changes = [{"iteration": row[3], "config": row[5]} for row in rows]
        self.__post_init__()

    def _describe(self) -> dict[str, Any]:
        return {"kind": self._kind, "changes": self._changes}

    def _complete_space(self, space: dict[str, Any]) -> dict[str, Any]:
        return {**space, **self.config}


def _read_policy(path: str) -> list[list[Any]]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_POLICY_BYTES + 1)
        if len(data) > _MAX_POLICY_BYTES:
            raise ValueError("it is larger than 16 MiB")
        lines = data.decode(json.detect_encoding(data)).split("\n")
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read the policy {path}: {error}. Each trial that was cloned has a "
            "pbt_policy_<trial id>.txt in its experiment's directory."
        ) from None
    rows = [_read_row(line, f"{path}:{n}") for n, line in enumerate(lines, 1) if line.strip()]
    if not rows:
        raise UsageError(f"The policy {path} is empty.")
    return rows


def _read_row(line: str, where: str) -> list[Any]:
    try:
        row = json.loads(line.strip())
    except (ValueError, RecursionError):
        row = None
    match row:
        case [_, _, _, int(iteration), dict(), dict()] if iteration >= 0:
            return list(row)
    raise UsageError(
        f"{where} is not a change of config: "
        "[trial, donor, iteration, donor's iteration, old config, new config]."
    )


def write_policies(results: _core.Results, experiment: str) -> None:
    def storable(config: dict[Any, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if _is_json({key: value})}

    for index in range(len(results)):
        lineage = results.lineage(index)
        rows = [
            [
                new["trial_id"],
                old["trial_id"],
                *[new["iteration"]] * 2,
                storable(old["config"]),
                storable(new["config"]),
            ]
            for old, new in itertools.pairwise(lineage)
        ]
        if rows:
            path = os.path.join(experiment, f"pbt_policy_{lineage[-1]['trial_id']}.txt")
            _core.replace_file(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())


def _is_json(value: Any) -> bool:
    try:
        return is_plain(value) and bool(json.dumps(value))
    except TypeError:
        return False
