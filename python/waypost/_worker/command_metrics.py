"""Finds the metrics in a program's lines, and joins those of one step into a report."""

import collections
import contextlib
import difflib
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from waypost import _core
from waypost._util import metric_values, user_warnings
from waypost._util.errors import UsageError

Metrics = dict[str, Any]
Pattern = str | Mapping[str, str]

# How long a step that has the search's metrics waits for further lines.
_STEP_SECONDS = 0.5
_MATCH_SECONDS = 5.0  # Of CPU time, for one line.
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
_EXPONENT = re.compile(r"(?<=\d)[eE][-+]\d+")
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

    `needed` are the search's metrics. Without any, each line is a step. A value that misses its
    step's report, as after a slow validation, is left out, and later steps wait for its name.
    """

    def __init__(
        self, needed: list[str], pattern: Pattern | None, report: Callable[[Metrics], None]
    ) -> None:
        self._needed = needed
        self._patterns = compiled(pattern) if pattern else []
        self._report = report
        self._step: Metrics = {}
        self._complete_since: float | None = None
        self._repeated: Metrics = {}  # Unchanged values, which may already be the next step's.
        # The step that was reported after the wait, until a line shows that the next has begun.
        self._unended: Metrics = {}
        self._unended_since = 0.0
        self._last_line_time = 0.0
        self._awaited: set[str] = set()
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
        is_result = not self._needed or any(_has(metrics, name) for name in self._needed)
        if not is_result:
            metrics = {
                name: value
                for name, value in metrics.items()
                if isinstance(value, int | float) and not _RESERVED.fullmatch(name)
            }
        if not metrics or (self._unended and self._is_late(metrics, is_result)):
            return
        if is_result or _differ(self._step, metrics):
            self.flush()
        elif self._complete_since is not None and metrics.keys() <= self._step.keys():
            self._repeated |= metrics
        if is_result or len(self._step) < _MAX_NAMES:
            self._step |= metrics
        self._last_line_time = time.monotonic()
        if self._complete_since is None and self._is_complete(self._step):
            self._complete_since = self._last_line_time
        if not self._needed:
            self.flush()

    def flush_if_due(self) -> None:
        since = self._complete_since
        is_due = since is not None and time.monotonic() - since >= _STEP_SECONDS
        if is_due and self._awaited <= self._step.keys():
            self._unended, self._unended_since = self._step, self._last_line_time
            self.flush()

    def flush(self) -> None:
        if self._complete_since is not None:
            step, self._step, self._repeated = self._step, self._repeated, {}
            self._complete_since = None
            self._first_names = self._first_names or set(step)
            self._report(step)

    def finish(self) -> None:
        self.flush()
        if self._first_names:
            self._warn_of_late(
                [name for name in self._step if name not in self._first_names],
                "came after its last report, and is not recorded. Any earlier one may be recorded "
                "a step late.",
            )

    def _is_late(self, metrics: Metrics, is_result: bool) -> bool:
        """Whether this line is of the step already reported. It may show that earlier ones were."""
        reported, now = self._unended, time.monotonic()
        if _differ(self._step, metrics):
            self._unended = {}  # Such running values lead up to the next step.
        elif is_result or _differ(reported, metrics):
            self._unended = {}
            # The lines between two steps go with the one that is nearer in time.
            if self._last_line_time - self._unended_since < now - self._last_line_time:
                self._await([name for name in self._step if name not in reported])
        elif metrics.keys() & reported.keys() and metrics.keys() - reported.keys():
            # It repeats a value of that step, such as its epoch.
            self._await([name for name in self._step | metrics if name not in reported])
            return True
        return False

    def _await(self, names: list[str]) -> None:
        self._step = {name: value for name, value in self._step.items() if name not in names}
        if names and len(self._awaited) < _MAX_NAMES:
            self._awaited.update(names)
            self._warn_of_late(
                names,
                "came after its step was reported, and is missing from that one report. Later "
                "reports wait for it.",
            )

    def _warn_of_late(self, names: list[str], outcome: str) -> None:
        # Transformers ends with a summary, which is no step's.
        if any(name.endswith("train_runtime") for name in names):
            names = [name for name in names if not name.startswith(("train", "total_flos"))]
        if names:
            user_warnings.warn(
                "command",
                f"The program's {_listed(names)} {outcome} To have it all, print "
                f"{_listed(self._needed)} as the last value of each step.",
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
        with _time_limit(line):
            return {
                name: number
                for regex, groups in self._patterns
                for found in regex.finditer(line)
                for name, group in groups.items()
                if (number := _number_at(found, group)) is not None
            }

    def _is_complete(self, metrics: Metrics) -> bool:
        return all(_has(metrics, name) for name in self._needed)


@contextlib.contextmanager
def _time_limit(line: str) -> Iterator[None]:
    """Only a signal interrupts a regular expression that backtracks without end."""

    def give_up(*_: Any) -> None:
        raise UsageError(
            f"metrics_pattern took over {_MATCH_SECONDS:g} s on the line {line[:200]!r}. Begin it "
            "with fixed text, and avoid nested repeats such as (\\w+ ?)+."
        )

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MATCH_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _number_at(found: re.Match[str], group: int) -> float | None:
    if not (text := found[group]):
        return None
    # A tight group such as [\d.]+ would make 9.5 of 9.5e-05.
    if exponent := _EXPONENT.match(found.string, found.end(group)):
        text += exponent[0]
    # A loose group such as \S+ also takes the punctuation after the number.
    return number_in(text.rstrip(",;.%)]}'\""))


def _differ(step: Metrics, metrics: Metrics) -> bool:
    return any(name in step and step[name] != new for name, new in metrics.items())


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
