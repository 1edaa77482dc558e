"""Searches, beside Ray Tune and Optuna."""

from collections.abc import Iterator
from typing import Any

from harness import REPEATS, Figures, Row, compare


def measure(system: str, workload: str, **options: Any) -> Figures:
    return compare("search_workloads.py", [system], workload, **options)[system]


def rate(system: str, workload: str, **options: Any) -> float:
    return measure(system, workload, **options)["rate"]


def per_second(value: float) -> str:
    return f"{value:,.0f}/s" if value >= 10 else f"{value:.2f}/s"


def rate_row(work: str, ours: float, peer: str, theirs: float) -> Row:
    return work, per_second(ours), f"{peer} {per_second(theirs)}", f"{ours / theirs:,.1f}x"


def start() -> Iterator[Row]:
    ours, ray = (measure(system, "one_trial")["seconds"] for system in ("waypost", "ray"))
    work = "Script start to result, one empty trial"
    yield work, f"{ours:.3f} s", f"Ray {ray:.2f} s", f"{ray / ours:.1f}x"
    ours, ray = (measure(system, "one_trial", linger=1)["memory"] for system in ("waypost", "ray"))
    yield (
        "Its peak memory, all processes",
        f"{ours:.0f} MB",
        f"Ray {ray:.0f} MB",
        f"{ray / ours:.1f}x",
    )


def fresh() -> Iterator[Row]:
    ours, ray = rate("waypost", "empty_trials", trials=2000), rate("ray", "empty_trials", trials=16)
    yield rate_row("Empty trials, a fresh process each", ours, "Ray", ray)
    ours = rate("waypost", "empty_trials", trials=300, torch=True)
    ray = rate("ray", "empty_trials", trials=12, torch=True)
    yield rate_row("The same with torch imported", ours, "Ray", ray)


def reuse() -> Iterator[Row]:
    ours = rate("waypost", "empty_trials", trials=1000, reuse=True)
    ray = rate("ray", "empty_trials", trials=300, reuse=True)
    optuna = max(rate("optuna", "optuna_trials", trials=1000, jobs=jobs) for jobs in (1, 2))
    many = rate("waypost", "empty_trials", trials=10_000, reuse=True)
    yield rate_row("Empty trials, `reuse_actors=True`", ours, "Ray", ray)
    yield rate_row("The same", ours, "Optuna's journal", optuna)
    yield "The same, 10,000 trials", per_second(many), "Waypost at 1,000", f"{many / ours:.2f}x"
    ours = rate("waypost", "empty_trials", trials=1000, reuse=True, files=True)
    ray = rate("ray", "empty_trials", trials=300, reuse=True, files=True)
    yield rate_row("1,000 trials, both with result files", ours, "Ray", ray)


def reports() -> Iterator[Row]:
    ours = rate("waypost", "reports", reports=100_000)
    ray = max(
        rate("ray", workload, reports=3000, buffered=buffered)
        for workload, buffered in (("reports", False), ("reports", True), ("class_reports", True))
    )
    yield rate_row("Reports from one trial", ours, "Ray's best", ray)
    ours = rate("waypost", "reports", reports=100_000, files=True)
    ray = rate("ray", "class_reports", reports=3000, buffered=True, files=True)
    yield rate_row("The same, both with result files", ours, "Ray's buffered class", ray)


def asha() -> Iterator[Row]:
    def describe(figures: dict[str, float]) -> str:
        return (
            f"{figures['seconds']:.1f} s; slots train {figures['busy']:.0%} "
            f"and stand empty at the end {figures['drained']:.0%}"
        )

    for work, warm in (("ASHA, 32 torch trials on digits", False), ("The same with reuse", True)):
        ours = measure("waypost", "asha_on_digits", reuse=warm)
        # Without reuse Ray takes over a minute, so it runs once.
        ray = measure("ray", "asha_on_digits", reuse=warm, repeats=REPEATS if warm else 1)
        yield (
            work,
            describe(ours),
            f"Ray {describe(ray)}",
            f"{ray['seconds'] / ours['seconds']:.1f}x",
        )


GROUPS = (start, fresh, reuse, reports, asha)
