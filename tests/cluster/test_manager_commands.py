"""The `waypost` command on a manager's directory in a real bucket."""

from support.cli_helpers import as_json, printed, waypost_says
from support.manager_runs import train


def test_a_run_is_steered_verified_and_repaired(bucket):
    url = f"s3://{bucket.name}/gpt"

    def while_training(run, step):
        if step == 3:
            assert as_json("status", url)["state"] == "running"
            printed("pin", url, 2)

    train(url, after_report=while_training)
    printed("gc", url, "--keep-every", 8)
    kept = as_json("checkpoints", url)
    assert [row["step"] for row in kept] == [2, 6, 8, 10]
    assert kept[0]["path"] == f"{url}/checkpoint_000000"
    key = "gpt/journal/000001-000000.jsonl"
    damaged = bucket.Object(key).get()["Body"].read().replace(b"committed", b"COMMITTED", 1)
    bucket.put_object(Key=key, Body=damaged)
    assert f"The journal of {url} is damaged" in waypost_says("verify", url, code=4).stdout
    printed("repair", url)
    printed("verify", url)
    assert damaged in [each.get()["Body"].read() for each in bucket.objects.all()]
    train(url, 12)
    assert [row["step"] for row in as_json("checkpoints", url)] == [2, 6, 8, 10, 12]
