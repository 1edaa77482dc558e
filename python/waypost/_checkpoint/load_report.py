"""What a load found to differ between a checkpoint and the objects that it was given."""

from collections.abc import Collection
from dataclasses import dataclass, field

from waypost import _core
from waypost._checkpoint.object_graph import Path, shown
from waypost._util.errors import UsageError
from waypost._util.wording import first_and_count

_MAX_NAMES = 5
_HOLDERS = ("model", "state_dict", "model_state_dict")
_ADVICE = (
    "Nothing was loaded. Pass rename= if names have changed, or strict=False to load the rest."
)


@dataclass(frozen=True)
class LoadReport:
    """What `load_into(tree, strict=False)` left out, by names such as "model/head.weight".

    `missing` is only in the tree, and `unexpected` only in the checkpoint. `mismatched` is in both,
    and says for each name how they differ. All that is named keeps the value that it had.
    """

    __module__ = "waypost"

    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    mismatched: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        reasons = [f"'{name}' {how}." for name, how in self.mismatched.items()]
        more = len(reasons) - _MAX_NAMES
        sentences = [
            f"The checkpoint has no {_listed(self.missing)}." if self.missing else "",
            f"Nothing takes its {_listed(self.unexpected)}." if self.unexpected else "",
            *reasons[:_MAX_NAMES],
            f"{more} more do not fit." if more > 0 else "",
        ]
        return " ".join(filter(None, sentences)) or "Everything was loaded."


class Differences:
    """Collects a report, or raises at the first difference if the load is strict."""

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.report = LoadReport()

    def __bool__(self) -> bool:
        return self.report != LoadReport()

    def missing(self, path: Path, stored: Collection[object] = ()) -> None:
        """`stored` are the names that the checkpoint has in its place."""
        if self.strict:
            names = [str(name) for name in stored]
            hint = _core.did_you_mean(str(path[-1]), names)
            hint = hint or (f" It has {_listed(names)}." if names else "")
            if len(path) == 1 and (holder := next(filter(names.__contains__, _HOLDERS), None)):
                hint += f" To load its '{holder}', give {{'{holder}': model}}."
            raise UsageError(f"The checkpoint has no '{shown(path)}'.{hint} {_ADVICE}")
        self.report.missing.append(shown(path))

    def unexpected(self, path: Path) -> None:
        if self.strict:
            raise UsageError(f"Nothing takes the checkpoint's '{shown(path)}'. {_ADVICE}")
        self.report.unexpected.append(shown(path))

    def mismatched(self, path: Path, how: str) -> None:
        name = shown(path) or "the object"
        if self.strict:
            raise UsageError(
                f"'{name}' {how}. Nothing was loaded. Pass strict=False to load the rest."
            )
        self.report.mismatched[name] = how


def _listed(names: list[str]) -> str:
    return first_and_count([f"'{name}'" for name in names], _MAX_NAMES)
