"""What must be true of an experiment after the soak. Each check yields what is wrong."""

import json
from collections import Counter

from soak_search import FIRST_LINK

import waypost


def read_facts(experiment):
    segments = sorted((experiment / "journal").glob("*.jsonl"))
    lines = (line for path in segments for line in path.read_bytes().splitlines(keepends=True))
    return [json.loads(line) for line in lines if line.endswith(b"}\n")]


def audit(experiment):
    handle = waypost.open_experiment(experiment)
    yield from handle.verify()
    yield from _leftovers(experiment, handle)
    results = handle.results()
    clonings = Counter(fact["trial"] for fact in read_facts(experiment) if fact["fact"] == "cloned")
    histories = [result.metrics_dataframe.to_dict("records") for result in results]
    links = {FIRST_LINK} | {row["link"] for rows in histories for row in rows}
    for index, (result, rows) in enumerate(zip(results, histories, strict=True)):
        if result.error:
            yield f"{result.path} failed: {result.error}"
        for problem in _chain_problems(rows, links, clonings[index]):
            yield f"The history of {result.path} {problem}."
        yield from _file_problems(result, rows)


def _leftovers(experiment, handle):
    for name in (".waypost-staging", ".waypost-leases", "inbox"):
        yield from (f"{path} is left over." for path in (experiment / name).glob("*"))
    listed = {each.path for each in handle.gc(dry_run=True) if not each.deleted}
    for path in experiment.glob("trials/*/checkpoint_*"):
        if str(path) not in listed:
            yield f"{path} is on disk, though retention does not keep it."
    yield from (f"{path} is left over." for path in experiment.glob("trials/*/.*"))


def _chain_problems(rows, links, clonings):
    jumps, link = 0, FIRST_LINK
    for row in rows:
        at = row["training_iteration"]
        if row["steps"] != at:
            yield f"has step {row['steps']} as iteration {at}"
        if not row["is_sound"]:
            yield f"trained iteration {at} from the wrong weights"
        if row["previous"] not in links:
            yield f"lacks the iteration before {at}"
        jumps += row["previous"] != link
        link = row["link"]
    if jumps > clonings:
        yield f"jumps or repeats {jumps} times, though the trial was cloned {clonings} times"


def _file_problems(result, rows):
    json_path, csv_path = result.log_dir / "result.json", result.log_dir / "progress.csv"
    if not rows:
        return
    if not (json_path.exists() and csv_path.exists()):
        yield f"{result.path} lacks a result file."
        return
    if [json.loads(line)["link"] for line in json_path.open()] != [row["link"] for row in rows]:
        yield f"{json_path} differs from the journal."
    if len(csv_path.read_text().splitlines()) != len(rows) + 1:
        yield f"{csv_path} differs from the journal."
