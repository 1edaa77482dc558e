"""How soon each search finds a good model, on the held-out tasks with learning curves."""

import random
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np

from curve_peers import PEERS, run_peer
from curve_searches import SEARCHES, Outcome, auto_settings, epoch_cost, run_search
from curve_tables import make_missing_tables
from curve_tasks import CurveTask, curve_task_names, load_curve_task
from harness import Row, kept
from sampler_quality import interval, ranks
from waypost._driver.warm_start import thinned

TRAININGS = (5, 10, 20)
SEEDS = 8
# By library. A run of ASHACQR takes about a minute.
PEER_SEEDS = {"optuna": 4, "syne-tune": 1}
SLOTS = (1, 4, 16)
BASELINE = "ASHA, random"
RIVALS = (BASELINE, "ASHA, random, from 4", *PEERS)


def budget_of(task: CurveTask) -> int:
    return round(max(TRAININGS) * task.full_training)


def regret_curve(task: CurveTask, losses: list[float]) -> Any:
    """The regret after each number of epochs from 0 to the budget."""
    least = np.fmin.accumulate([np.inf, *losses])
    return task.regret(np.pad(least, (0, budget_of(task) + 1 - len(least)), "edge"))


def library_of(peer: str) -> str:
    return "syne-tune" if "CQR" in peer else "optuna"


def losses_of(method: str, task_name: str, slots: int, seed: int) -> list[float]:
    task = load_curve_task(task_name)
    if method in SEARCHES:
        return run_search(method, task, seed, slots, budget_of(task)).losses
    library = library_of(method)
    name = f"{library} {version(library)}/{method}/{task_name}/{slots} slots, seed {seed}"
    return list(kept(name, lambda: run_peer(method, task, seed, slots, budget_of(task))))


def curves_of(method: str, task_name: str, slots: int) -> Any:
    task = load_curve_task(task_name)
    seeds = range(SEEDS if method in SEARCHES else PEER_SEEDS[library_of(method)])
    return np.array([regret_curve(task, losses_of(method, task_name, slots, s)) for s in seeds])


def by_task(function: Callable[..., Any], first: Any, names: list[str], *rest: Any) -> list[Any]:
    with ProcessPoolExecutor() as pool:
        runs = [pool.submit(function, first, name, *rest) for name in names]
        return [run.result() for run in runs]


def at_marks(names: list[str], curves: list[Any]) -> Any:
    """An array of tasks by seeds by TRAININGS."""
    lengths = [load_curve_task(name).full_training for name in names]
    return np.array(
        [
            own[:, [round(count * length) for count in TRAININGS]]
            for own, length in zip(curves, lengths, strict=True)
        ]
    )


def means(regrets: Any) -> str:
    return " / ".join(f"{each:.2f}" for each in regrets.mean(axis=(0, 1)))


def sets_of(names: list[str]) -> dict[str, Any]:
    kinds = np.array([name.split("/")[0] for name in names])
    return {str(kind): kinds == kind for kind in dict.fromkeys(kinds)}


def epochs_to_reach(curves: list[Any], regret: float) -> float:
    """On the mean of the curves, which must be equally long."""
    reached = np.flatnonzero(np.mean(curves, axis=(0, 1)) <= regret)
    return float(reached[0]) if len(reached) else np.inf


def held_out_tasks() -> list[str]:
    make_missing_tables()
    names = curve_task_names(held_out=True)
    for name in names:
        load_curve_task(name)  # The pool's processes inherit it.
    return names


def compared_with_rivals(names: list[str], marks: dict[str, Any], slots: int) -> Iterator[Row]:
    ours = marks["AutoSearch"]
    for kind, chosen in sets_of(names).items():
        gaps = []
        for column in range(len(TRAININGS)):
            rival = min(RIVALS, key=lambda each: marks[each][chosen, :, column].mean())
            own, theirs = ours[chosen, :, column], marks[rival][chosen, :, column]
            gaps.append(f"{interval(own, less=theirs)} from {rival}")
        yield (
            f"{kind}, {slots} slots: regret at {TRAININGS} trainings",
            means(ours[chosen]),
            "; ".join(f"{m} {means(marks[m][chosen])}" for m in marks if m != "AutoSearch"),
            "; ".join(gaps),
        )
    # A peer with fewer runs has each of them ranked several times.
    methods = ("AutoSearch", *RIVALS)
    places = ranks(np.array([marks[each].take(range(SEEDS), 1, mode="wrap") for each in methods]))
    shown = [interval(place.mean(axis=-1)) for place in places]
    others = "; ".join(f"{each} {place}" for each, place in zip(RIVALS, shown[1:], strict=True))
    yield f"All sets, {slots} slots: mean rank of {len(methods)}", shown[0], others, ""


def curve_quality() -> Iterator[Row]:
    names = held_out_tasks()
    for slots in SLOTS:
        own = SEARCHES if slots == 1 else ("AutoSearch", "ASHA, TPE")
        curves = {each: by_task(curves_of, each, names, slots) for each in {*own, *RIVALS}}
        curves = dict(sorted(curves.items()))
        marks = {method: at_marks(names, each) for method, each in curves.items()}
        yield from compared_with_rivals(names, marks, slots)
        lcbench = {
            method: [own for own, name in zip(each, names, strict=True) if "LCBench" in name]
            for method, each in curves.items()
        }
        goal = np.mean(lcbench[BASELINE], axis=(0, 1))[-1]
        epochs = {method: epochs_to_reach(each, goal) for method, each in lcbench.items()}
        ours = epochs.pop("AutoSearch")
        yield (
            f"LCBench, {slots} slots: epochs to {BASELINE}'s final regret, {goal:.2f}",
            f"{ours:.0f}",
            "; ".join(f"{method} {count:.0f}" for method, count in epochs.items()),
            f"{epochs[BASELINE] / ours:.1f}x",
        )


def auto_search(task_name: str, seed: int, **changes: Any) -> Outcome:
    task = load_curve_task(task_name)
    return run_search("AutoSearch", task, seed, 1, budget_of(task), **changes)


def mirrored(trials: list[dict[str, Any]], keys: list[str]) -> list[dict[str, Any]]:
    def mirror(value: float) -> float:
        return 1 - value if isinstance(value, float) else 4 - value

    return [
        {**trial, "config": trial["config"] | {key: mirror(trial["config"][key]) for key in keys}}
        for trial in trials
    ]


def warm_curves(kind: str, task_name: str, sources: list[list[dict[str, Any]]]) -> Any:
    """An unrelated search has a random half of its axes reversed, and a misleading one all."""
    task, curves = load_curve_task(task_name), []
    share = {"related": 0, "unrelated": 0.5, "misleading": 1}[kind]
    for seed in range(SEEDS):
        chance = random.Random(f"{task_name} {seed}")
        earlier = [
            mirrored(trials, [key for key in task.parameters if chance.random() < share])
            for trials in chance.sample(sources, 3)
        ]
        curves.append(regret_curve(task, auto_search(task_name, seed, warm_start=earlier).losses))
    return np.array(curves)


def earlier_search(seed: int, task_name: str) -> list[dict[str, Any]]:
    return thinned(auto_search(task_name, seed).trials)


def warm_start() -> Iterator[Row]:
    """Each search starts from three on other tasks of its set."""
    for kind in ("LCBench", "TaskSet"):
        names = [name for name in held_out_tasks() if name.startswith(kind)]
        others = [name for name in curve_task_names(held_out=False) if name.startswith(kind)]
        sources = by_task(earlier_search, 0, others)
        cold = by_task(curves_of, "AutoSearch", names, 1)
        goal = np.mean(by_task(curves_of, BASELINE, names, 1), axis=(0, 1))[-1]
        for relation in ("related", "unrelated", "misleading"):
            warm = by_task(warm_curves, relation, names, sources)
            ours, without = at_marks(names, warm), at_marks(names, cold)
            yield (
                f"{kind}, a warm start from {relation} searches: regret, and epochs to {goal:.2f}",
                f"{means(ours)}; {epochs_to_reach(warm, goal):.0f}",
                f"without one {means(without)}; {epochs_to_reach(cold, goal):.0f}",
                f"mean change {interval(ours.mean(axis=-1), less=without.mean(axis=-1))}",
            )


def regrets_at_equal_cost(options: dict[str, str], task_name: str) -> Any:
    """An array of seeds by TRAININGS, where a training costs what a random config's does."""
    task = load_curve_task(task_name)
    draws = np.random.default_rng(0).random((1000, 3))
    typical = np.mean([epoch_cost({"x0": a, "x4": int(5 * b), "x5": c}) for a, b, c in draws])
    marks = np.array(TRAININGS) * task.full_training * typical
    rows = []
    for seed in range(SEEDS):
        settings = auto_settings(task.max_t, **options)
        outcome = run_search("AutoSearch", task, seed, 1, 4 * budget_of(task), **settings)
        spent = np.cumsum([epoch_cost(config) for config in outcome.configs])
        least = np.fmin.accumulate([np.inf, *outcome.losses])
        rows.append(task.regret(least[np.searchsorted(spent, marks)]))
    return np.array(rows)


def cost_awareness() -> Iterator[Row]:
    names = [name for name in held_out_tasks() if name.startswith("LCBench")]
    aware, blind = (
        np.array(by_task(regrets_at_equal_cost, options, names))
        for options in ({"cost": "cost"}, {})
    )
    yield (
        f"LCBench with cost=: regret at the cost of {TRAININGS} typical trainings",
        means(aware),
        f"without it {means(blind)}",
        f"mean change {interval(aware.mean(axis=-1), less=blind.mean(axis=-1))}",
    )


def gains_after_notice(seeds: int, task_name: str) -> list[float]:
    task, gains = load_curve_task(task_name), []
    for seed in range(seeds):
        outcome = run_search("AutoSearch", task, seed, 1, 2 * budget_of(task))
        if outcome.converged_at is not None:
            then, last = (
                np.nanmin(outcome.losses[: outcome.converged_at]),
                np.nanmin(outcome.losses),
            )
            gains.append(float(task.regret(then) - task.regret(last)))
    return gains


def convergence_notice() -> Iterator[Row]:
    names, seeds = held_out_tasks(), 3
    gains = np.concatenate(by_task(gains_after_notice, seeds, names))
    yield (
        "The fall in regret from the notice to the end of 40 trainings",
        f"median {np.median(gains):.3f}, mean {gains.mean():.3f}, over 0.05 in {sum(gains > 0.05)}",
        "",
        f"shown in {len(gains)} of {seeds * len(names)} searches",
    )


GROUPS = (curve_quality, warm_start, cost_awareness, convergence_notice)
