"""How long a pass over a batch has taken, at each size."""

from typing import Any

from waypost._util import rank_info

# Older passes fade, so that the means follow a move to other hardware.
_MEMORY = 200
_MAX_ENTRIES = 64


class Timings:
    def __init__(self, entries: list[dict[str, Any]] | None = None) -> None:
        self._entries = {(e["nodes"], e["ranks"], e["local_batch"]): dict(e) for e in entries or ()}

    def entries(self) -> list[dict[str, Any]]:
        return [dict(entry) for entry in self._entries.values()]

    def add(self, local_batch: int, seconds: float, waiting: float | None) -> None:
        """`waiting` is the part spent on averaging the gradients, if that is known."""
        key = rank_info.nodes(), rank_info.place()[1], local_batch
        entry = self._entries.pop(key, None) or dict(
            zip(("nodes", "ranks", "local_batch"), key, strict=True)
        )
        entry["count"] = min(entry.get("count", 0) + 1, _MEMORY)
        seen = {"seconds": seconds}
        if waiting is not None:
            seen["compute_seconds"] = max(seconds - waiting, seconds / 1000)
        for name, value in seen.items():
            mean = entry.get(name, value)
            entry[name] = mean + (value - mean) / entry["count"]
        self._entries[key] = entry
        if len(self._entries) > _MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
