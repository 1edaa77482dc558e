import waypost
from waypost import Checkpoint, tune


def train(config):
    tune.report({"step": 1}, checkpoint=Checkpoint.from_dict({"step": 1}))


def test_upload_dir_stores_the_experiment_in_the_bucket(bucket, wipe_disk):
    sync = tune.SyncConfig(upload_dir=f"s3://{bucket.name}/runs")
    tune.Tuner(train, run_config=tune.RunConfig(name="run", sync_config=sync)).fit()
    wipe_disk()
    (result,) = waypost.open_experiment(f"s3://{bucket.name}/runs/run").results()
    assert result.checkpoint.to_dict() == {"step": 1}
