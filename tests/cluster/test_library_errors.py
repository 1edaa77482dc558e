"""Each storage library's errors are told apart, and none is taken for a missing object."""

import base64
import json
import os

import adlfs
import gcsfs
import pyarrow.fs
import pytest
import s3fs
from fsspec.implementations.dirfs import DirFileSystem

from stand_ins import serving, xml_error
from support.helpers import free_port, of
from waypost import CheckpointManager
from waypost._buckets.on_fsspec import OnFsspec

AZURE_KEY = base64.b64encode(b"a key for the tests").decode()
CODES = {503: "SlowDown", 500: "InternalError", 429: "TooManyRequests", 403: "AccessDenied"}


def connect(library, url, monkeypatch):
    """The library's own retries are off, since only its last error matters here."""
    if library == "s3fs":
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        once = {"retries": {"total_max_attempts": 1}}
        return s3fs.S3FileSystem(endpoint_url=url, config_kwargs=once, skip_instance_cache=True)
    if library == "gcsfs":
        monkeypatch.setattr(gcsfs.retry, "is_retriable", lambda error: False)
        return gcsfs.core.GCSFileSystem(
            project="tests", token="anon", endpoint_url=url, skip_instance_cache=True
        )
    if library == "adlfs":
        monkeypatch.setattr(
            "azure.storage.blob._shared.policies.StorageRetryPolicy.increment",
            lambda *arguments, **options: False,
        )
        account = f"AccountName=tests;AccountKey={AZURE_KEY};BlobEndpoint={url}/tests"
        return adlfs.AzureBlobFileSystem(connection_string=account, skip_instance_cache=True)
    return pyarrow.fs.S3FileSystem(
        access_key="key",
        secret_key="secret",
        endpoint_override=url,
        region="us-east-1",
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def verdicts(backend, tmp_path):
    """For each operation, whether its error may pass, or what it returned in place of one."""
    (file := tmp_path / "file").write_text("data")
    found = {}
    for name, *arguments in (
        ("get", "bucket/a/b"),
        ("download", "bucket/a/b", str(tmp_path / "copy")),
        ("put", "bucket/a/b", b"data"),
        ("put_if_absent", "bucket/a/b", b"data"),
        ("upload", "bucket/a/b", str(file)),
        ("list", "bucket/a"),
        ("remove", ["bucket/a/b"]),
    ):
        try:
            found[name] = f"returned {getattr(backend, name)(*arguments)}"
        except Exception as error:
            message, may_pass = backend.explain(error)
            found[name] = "passing" if may_pass else "final"
            print(name, message)
    return found


LIBRARIES = ["s3fs", "gcsfs", "adlfs", "pyarrow"]


@pytest.mark.parametrize("status", CODES)
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_refusal_is_final_and_an_overload_passes(library, status, monkeypatch, tmp_path):
    body = xml_error(CODES[status])
    if library == "gcsfs":
        body = json.dumps({"error": {"code": status, "message": CODES[status]}})
    with serving(lambda request: (status, body)) as service:
        found = verdicts(OnFsspec(connect(library, service.url, monkeypatch), ""), tmp_path)
    assert found == dict.fromkeys(found, "final" if status == 403 else "passing")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_service_that_cannot_be_reached_may_come_back(library, monkeypatch, tmp_path):
    filesystem = connect(library, f"http://127.0.0.1:{free_port()}", monkeypatch)
    found = verdicts(OnFsspec(filesystem, ""), tmp_path)
    assert found == dict.fromkeys(found, "passing")


def test_a_mistake_in_the_code_is_final():
    assert not OnFsspec(pyarrow.fs.LocalFileSystem(), "").explain(TypeError("no such option"))[1]


def test_adlfs_is_not_asked_for_a_copy_even_inside_a_wrapper(monkeypatch):
    with serving(lambda request: (202, "", {"x-ms-copy-status": "pending"})) as service:
        azure = connect("adlfs", service.url, monkeypatch)
        for filesystem in (azure, DirFileSystem("bucket", azure)):
            assert not OnFsspec(filesystem, "").copy("bucket/a", "bucket/b")
    assert not service.requests


def test_a_manager_waits_out_an_outage_that_s3fs_gives_up_on(bucket, proxy, monkeypatch):
    filesystem = connect("s3fs", os.environ["AWS_ENDPOINT_URL"], monkeypatch)
    with CheckpointManager(f"{bucket.name}/run", storage_filesystem=filesystem) as manager:
        manager.save(of(step=0))
        manager.wait()
        faults = ["reset", "503"] * 2
        proxy.fault = lambda request: request.command == "PUT" and faults and faults.pop()
        manager.save(of(step=1))
    assert (faults, manager.latest().to_dict()) == ([], {"step": 1})
