import pytest

from clusters import RayCluster, SlurmCluster
from support.manual import TESTED_IN, run_page, statuses

pytestmark = pytest.mark.timeout(240)


@pytest.fixture(autouse=True)
def my_bucket(s3):
    if not s3.Bucket("my-bucket").creation_date:
        s3.create_bucket(Bucket="my-bucket")


def test_every_page_that_is_left_to_this_directory_has_a_test():
    pages = [page for page, directory in TESTED_IN.items() if directory == "cluster"]
    assert pages == ["docs/buckets.md", "docs/clusters.md"]


def test_the_examples_of_buckets_run(tmp_path):
    run_page("docs/buckets.md", tmp_path)
    for experiment in ("s3://my-bucket/runs/descent", tmp_path / "archive/descent"):
        assert statuses(experiment) == ["TERMINATED"] * 2


@pytest.fixture
def ray_and_slurm(request, tmp_path_factory, monkeypatch):
    request.addfinalizer(SlurmCluster().close)
    ray = RayCluster(tmp_path_factory.mktemp("scratch"))
    request.addfinalizer(ray.close)
    monkeypatch.setenv("RAY_ADDRESS", ray.address)


@pytest.mark.slow(seconds=40)
def test_the_examples_of_clusters_run(ray_and_slurm, tmp_path):
    run_page("docs/clusters.md", tmp_path)
    assert statuses("s3://my-bucket/runs/anywhere") == ["TERMINATED"] * 8
