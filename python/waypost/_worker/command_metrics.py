"""Finds the metrics in a program's lines, and joins those of one step into a report."""

import collections
import difflib
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from waypost import _core
from waypost._util import metric_values, user_warnings
from waypost._util.errors import UsageError

Metrics = dict[str, Any]
Pattern = str | Mapping[str, str]

# How long a step that has the search's metrics waits for further lines.
_STEP_SECONDS = 0.5
_MAX_NAMES = 1000
_MAX_NAMED = 10
_KEPT_LINES = 500
_KEPT_BYTES = 400
_SHOWN_LINES = 3
# These steer the search, which a passing line such as "done=5 total=9" must not do.
_RESERVED = re.compile(
    r"done|should_checkpoint|training_iteration|config|trial_id|date|pid|hostname|node_ip|timestamp"
    r"|(time|timesteps|episodes|iterations)_(this_iter|total|since_restore)(_s)?"
)
_NUMBER = r"[-+]?(?:\d*\.?\d+(?:[eE][-+]?\d+)?|nan|inf)"
_LABELLED = re.compile(
    rf"""([A-Za-z][\w/@.-]*(?: [A-Za-z][\w/@.-]*){{0,2}})([ \t:=>"'(\[]+(?:tensor\()?){_NUMBER}"""
)


def compiled(pattern: Pattern) -> list[tuple[re.Pattern[str], dict[str, int]]]:
    """Each regular expression, with the group of each of its metrics."""
    example = r"as in 'loss: (?P<loss>\S+)' or {'val/loss': 'loss: (\S+)'}"
    found = []
    for name, text in pattern.items() if isinstance(pattern, Mapping) else [(None, pattern)]:
        if not isinstance(text, str):
            raise UsageError(f"metrics_pattern must be text or a dict of it, {example}.")
        try:
            regex = re.compile(text)
        except re.error as error:
            raise UsageError(f"metrics_pattern '{text}' is not valid: {error}.") from None
        if not (regex.groupindex if name is None else regex.groups == 1):
            needed = "a named group for each metric" if name is None else "exactly one group"
            raise UsageError(f"metrics_pattern '{text}' needs {needed}, {example}.")
        found.append((regex, dict(regex.groupindex) if name is None else {str(name): 1}))
    if not found:
        raise UsageError(f"metrics_pattern is empty. Write it {example}.")
    return found


def number_in(text: str) -> float | None:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None


class Steps:
    """Reports a step once its lines are over: when a name comes again, or after a short wait.

    `needed` are the search's metrics. Without any, each line is a step.
    """

    def __init__(
        self, needed: list[str], pattern: Pattern | None, report: Callable[[Metrics], None]
    ) -> None:
        self._needed = needed
        self._patterns = compiled(pattern) if pattern else []
        self._report = report
        self._step: Metrics = {}
        self._complete_since: float | None = None
        self._first_names: set[str] = set()  # Those of the first step.
        self._is_from_framework = False
        self._has_own_lines = False
        self._recent: collections.deque[bytes] = collections.deque(maxlen=_KEPT_LINES)

    def add_line(self, line: bytes, *, is_stderr: bool = False) -> None:
        # A stray byte of another encoding should not cost the rest of the line.
        line = line.decode(errors="replace").encode()
        if not self._first_names:
            self._recent.append(line[-_KEPT_BYTES:])
        if self._patterns:
            self.add(self._matches_in(_core.visible_text(line)))
        elif not is_stderr:
            self._add_usual_line(line)

    def add(self, metrics: Metrics) -> None:
        if not metrics:
            return
        is_result = not self._needed or any(_has(metrics, name) for name in self._needed)
        if not is_result:
            metrics = {
                name: value
                for name, value in metrics.items()
                if isinstance(value, int | float) and not _RESERVED.fullmatch(name)
            }
        if is_result or any(self._step.get(name, new) != new for name, new in metrics.items()):
            self.flush()
        if is_result or len(self._step) < _MAX_NAMES:
            self._step |= metrics
        if self._complete_since is None and self._is_complete(self._step):
            self._complete_since = time.monotonic()
        if not self._needed:
            self.flush()

    def flush_if_due(self) -> None:
        if self._complete_since and time.monotonic() - self._complete_since >= _STEP_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._complete_since is not None:
            step, self._step, self._complete_since = self._step, {}, None
            self._first_names = self._first_names or set(step)
            self._report(step)

    def finish(self) -> None:
        self.flush()
        late = [name for name in self._step if name not in self._first_names]
        if late and self._first_names:
            user_warnings.warn(
                "command",
                f"The program's last {_listed(late)} came after its last step, and is not "
                f"recorded. To record it, print {_listed(self._needed)} again after it.",
                "late",
            )

    def advice(self) -> str:
        """What came nearest to a result, for a program that gave none."""
        seen = list(metric_values.flatten(self._step))
        advice = f" Its lines with values had: {_listed(seen)}." if seen else ""
        lines = [_core.visible_text(line).strip() for line in reversed(self._recent)]
        nearest, patterns = [], {}
        for name in self._needed:
            if not _has(self._step, name) and (found := _nearest(name, lines)):
                nearest += [line for line, _ in found]
                patterns[name] = found[0][1]
        if not patterns:
            return advice
        quoted = {key: text.replace("'", "''") for key, text in patterns.items()}
        pairs = ", ".join(f"{_core.to_json(key)}: '{text}'" for key, text in quoted.items())
        shown = "".join(f"\n  {line}" for line in dict.fromkeys(nearest))
        return (
            f"{advice} The nearest lines were:{shown}\nTo read such lines, give the sweep file "
            f"or tune.command:\n  metrics_pattern: {{{pairs}}}"
        )

    def _add_usual_line(self, line: bytes) -> None:
        """A program that prints its own results is not read a second time from its framework."""
        if metrics := _core.metrics_in_line(line):
            if self._is_complete(metrics):
                if self._is_from_framework and not self._first_names:
                    self._complete_since = None
                self._has_own_lines, self._is_from_framework = True, False
            self.add(metrics)
        elif not self._has_own_lines and (metrics := _core.metrics_in_framework_line(line)):
            self._is_from_framework = True
            self.add(metrics)

    def _matches_in(self, line: str) -> Metrics:
        return {
            name: number
            for regex, groups in self._patterns
            for found in regex.finditer(line)
            for name, group in groups.items()
            # A loose group such as \S+ also takes the punctuation after the number.
            if (number := number_in((found[group] or "").rstrip(",;.%)]}'\""))) is not None
        }

    def _is_complete(self, metrics: Metrics) -> bool:
        return all(_has(metrics, name) for name in self._needed)


def _has(metrics: Metrics, name: str) -> bool:
    return metric_values.find(metrics, name) is not metric_values.ABSENT


def _listed(names: list[str]) -> str:
    return ", ".join(f"{each!r:.80}" for each in names[:_MAX_NAMED])


def _nearest(metric: str, lines: list[str]) -> list[tuple[str, str]]:
    """The lines with a number whose label is most like the metric, and a pattern for each."""
    scored: dict[str, tuple[float, str]] = {}
    for line in lines:
        for found in _LABELLED.finditer(line):
            words = found[1].split(" ")
            for label in (" ".join(words[start:]) for start in range(len(words))):
                if label not in scored:
                    start = r"\b" + re.escape(label).replace(r"\ ", " ")
                    gap = re.sub(r"(\\[ \t])+", r"\\s*", re.escape(found[2]))
                    scored[label] = (_likeness(metric, label), rf"{start}{gap}(\S+)")
    ranked = sorted(scored.values(), key=lambda each: -each[0])
    patterns = [pattern for score, pattern in ranked[:_SHOWN_LINES] if score >= 0.5]
    matches = {
        line: pattern
        for pattern in patterns
        for line in [each for each in lines if re.search(pattern, each)][:1]
    }
    return [(line, next(p for p in patterns if re.search(p, line))) for line in matches]


def _likeness(metric: str, label: str) -> float:
    """From 0 to 1. It is high if the metric's words abbreviate the label's, as val_acc may."""
    ours, theirs = (re.findall(r"[^\W_]+", each.lower()) for each in (metric, label))
    shared = sum(any(a.startswith(b) or b.startswith(a) for b in theirs) for a in ours)
    letters = difflib.SequenceMatcher(None, "".join(ours), "".join(theirs)).ratio()
    return max(letters, shared / max(len(ours), 1) * 0.8 + letters * 0.2)
