import pytest

import waypost
from support.cli_helpers import printed, waypost_says
from support.helpers import history
from waypost import tune


def train(config):
    state = {"total": 0.0}
    tune.track(state=state)
    for _ in tune.steps(4):
        state["total"] += config["rate"]
        tune.report({"total": state["total"]})


def search(bucket, num_samples):
    results = tune.Tuner(
        train,
        param_space={"rate": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=num_samples, seed=0),
        run_config=tune.RunConfig("run", f"s3://{bucket.name}", resume=True),
    ).fit()
    return [(history(each, "total"), each.checkpoint.to_dict()["state"]) for each in results]


def contents(bucket):
    return {each.key: each.get()["Body"].read() for each in bucket.objects.all()}


def damage_a_record(bucket):
    key = "run/journal/000001-000000.jsonl"
    bucket.put_object(Key=key, Body=contents(bucket)[key].replace(b"started", b"STARTED", 1))


def delete_the_records(bucket):
    for key in contents(bucket):
        if key.startswith("run/journal/") or key == "run/experiment.json":
            bucket.Object(key).delete()


@pytest.mark.parametrize("lose", [damage_a_record, delete_the_records])
def test_a_search_in_a_bucket_is_repaired_and_resumes_on_another_machine(bucket, wipe_disk, lose):
    expected, run = search(bucket, 2), f"s3://{bucket.name}/run"
    lose(bucket)
    wipe_disk()
    with pytest.raises(waypost.WaypostError, match="waypost repair"):
        search(bucket, 2)
    before = {key: data for key, data in contents(bucket).items() if not key.endswith(".owner")}
    assert "The journal was" in printed("repair", run)
    assert before.items() <= contents(bucket).items()
    wipe_disk()
    assert "Nothing was changed" in printed("repair", run)
    waypost_says("verify", run)
    resumed = search(bucket, 3)
    assert resumed[:2] == expected and len(resumed) == 3
