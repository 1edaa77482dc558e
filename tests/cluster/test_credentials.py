"""Each cloud's chain of credentials, with files and loopback services of the tests' own."""

import base64
import contextlib
import datetime
import hashlib
import itertools
import json
import os
import re
import shutil
import sys
import time

import boto3
import pytest
from obstore.exceptions import UnauthenticatedError

from stand_ins import serving, xml_error
from support.background import in_background
from support.helpers import of, wait_for
from waypost import CheckpointManager, StorageError, tune
from waypost._buckets import clients, credentials
from waypost._buckets.on_obstore import OnObstore

KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A machine with no credentials or cloud tools, whose libraries ask no metadata server."""
    (tmp_path / "cat").symlink_to(shutil.which("cat"))
    for name in list(os.environ):
        if re.match("AWS_(?!ENDPOINT_URL$)|AZURE_|GOOGLE_|CLOUDSDK_", name):
            monkeypatch.delenv(name)
    for name, value in {
        "HOME": str(tmp_path),
        "PATH": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(clients, "_SECONDS_BETWEEN_RENEWALS", 0.2)
    (tmp_path / ".aws").mkdir()
    return tmp_path


@pytest.fixture
def root_keys(endpoint):
    return tuple(os.environ[name] for name in KEYS)


@pytest.fixture
def temporary_keys(root_keys, server):
    """Gives new ones at each call, from MinIO's token service."""
    url = f"http://127.0.0.1:{server}"
    sts = boto3.Session(*root_keys, region_name="us-east-1").client("sts", endpoint_url=url)
    role = {"RoleArn": "arn:aws:iam::123456789012:role/any", "RoleSessionName": "tests"}
    return lambda: sts.assume_role(**role)["Credentials"]


@pytest.fixture
def service(home, monkeypatch):
    """A bucket of any cloud, which has every object."""
    headers = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
    with serving(lambda request: server.refusal(request) or (200, "data", headers)) as server:
        server.refusal = lambda request: None
        server.signature = lambda: server.requests[-1].headers["Authorization"]
        for name in ("AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
            monkeypatch.setenv(name, server.url)
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
        yield server


def in_seconds(seconds):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)


def as_profile(keys, name="default"):
    return (
        f"[{name}]\naws_access_key_id={keys['AccessKeyId']}\n"
        f"aws_secret_access_key={keys['SecretAccessKey']}\n"
        f"aws_session_token={keys['SessionToken']}\n"
    )


def failure_of(url):
    backend = OnObstore(url)
    with pytest.raises(Exception) as caught:
        backend.get("key")
    return backend.explain(caught.value)


def saves_and_loads(bucket):
    with CheckpointManager(f"s3://{bucket.name}/run") as manager:
        manager.save(of(step=1))
    return CheckpointManager(f"s3://{bucket.name}/run").latest().to_dict() == {"step": 1}


def test_a_profile_assumes_its_role_at_its_own_endpoint(
    bucket, root_keys, home, proxy, monkeypatch
):
    (home / ".aws/config").write_text(f"""
[profile base]
aws_access_key_id = {root_keys[0]}
aws_secret_access_key = {root_keys[1]}
[profile trainer]
role_arn = arn:aws:iam::123456789012:role/trainer
source_profile = base
region = us-east-1
endpoint_url = {os.environ["AWS_ENDPOINT_URL"]}
""")
    # Should the profile's endpoint be passed over, the request must not leave this machine.
    monkeypatch.setenv("HTTPS_PROXY", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "trainer")
    tokens = set()
    proxy.fault = lambda request: tokens.add(request.headers["x-amz-security-token"])
    assert saves_and_loads(bucket)
    assert len(tokens - {None}) == 1
    assert [path for _, path, _ in proxy.passed].count("/") == 1


def test_a_search_outlives_its_token_and_waits_for_a_new_one(
    bucket, temporary_keys, home, proxy, output_so_far
):
    def train(config):
        for step in itertools.count():
            tune.report({}, checkpoint=of(step=step))
            if (home / "end").exists():
                return
            time.sleep(0.2)

    first = temporary_keys()
    (home / ".aws/credentials").write_text(as_profile(first))
    with in_background(tune.run, train, storage_path=f"s3://{bucket.name}") as running:
        wait_for(lambda: any("manifest" in path for _, path, _ in proxy.passed))
        proxy.fault = lambda each: (
            first["AccessKeyId"] in each.headers["Authorization"] and "expired"
        )
        wait_for(lambda: "Renew the" in output_so_far())
        (home / "new").write_text(as_profile(temporary_keys()))
        (home / "new").replace(home / ".aws/credentials")
        (home / "end").touch()
    (trial,) = running.result().trials
    assert trial.checkpoint.to_dict()["step"] == trial.last_result["training_iteration"] - 1
    assert first["SessionToken"] not in output_so_far()


def test_an_expired_token_in_the_environment_gets_advice_that_works(
    bucket, temporary_keys, home, proxy, monkeypatch
):
    keys = temporary_keys()
    names = *KEYS, "AWS_SESSION_TOKEN"
    for name, field in zip(names, ("AccessKeyId", "SecretAccessKey", "SessionToken"), strict=True):
        monkeypatch.setenv(name, keys[field])
    proxy.fault = lambda each: keys["AccessKeyId"] in each.headers["Authorization"] and "expired"
    with pytest.raises(StorageError, match=r"ExpiredToken.*Unset .*TOKEN, set AWS_PROFILE"):
        saves_and_loads(bucket)
    assert not proxy.passed
    for name in names:
        monkeypatch.delenv(name)
    (home / ".aws/credentials").write_text(as_profile(temporary_keys(), "mine"))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    assert saves_and_loads(bucket)


def test_a_credential_process_is_run_again_before_its_token_expires(service, home, monkeypatch):
    monkeypatch.setattr(credentials, "_BOTO3_TTL", datetime.timedelta(0))
    (home / ".aws/config").write_text(f"[default]\ncredential_process = cat {home}/keys\n")
    for key in ("first", "second"):
        keys = {"AccessKeyId": key, "SecretAccessKey": "secret", "SessionToken": "token"}
        expiration = in_seconds(300).isoformat()
        (home / "keys").write_text(json.dumps({"Version": 1, "Expiration": expiration, **keys}))
        assert OnObstore("s3://bucket").get("key") == b"data"
        assert f"Credential={key}/" in service.signature()


def test_sso_asks_for_a_login_and_then_uses_it(service, home, monkeypatch):
    (home / ".aws/config").write_text("""
[profile work]
sso_session = company
sso_account_id = 123456789012
sso_role_name = trainer
[sso-session company]
sso_region = eu-west-1
sso_start_url = http://127.0.0.1/start
""")
    keys = {"accessKeyId": "from-sso", "secretAccessKey": "secret", "sessionToken": "token"}
    reply = {"roleCredentials": {**keys, "expiration": int(time.time() + 3600) * 1000}}
    monkeypatch.setenv("AWS_PROFILE", "work")
    (cache := home / ".aws/sso/cache").mkdir(parents=True)
    # botocore looked for the home directory when it was imported.
    for provider in ("tokens.SSOTokenProvider", "credentials.SSOProvider"):
        monkeypatch.setattr(f"botocore.{provider}._SSO_TOKEN_CACHE_DIR", str(cache))
    with serving(lambda request: (200, json.dumps(reply))) as portal:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", portal.url)
        message, may_pass = failure_of("s3://bucket")
        assert (message.endswith("Run: aws sso login --profile work"), may_pass) == (True, True)
        login = {"accessToken": "logged-in", "expiresAt": in_seconds(3600).isoformat()}
        (cache / f"{hashlib.sha1(b'company').hexdigest()}.json").write_text(json.dumps(login))

        def try_to_get():
            with contextlib.suppress(UnauthenticatedError):
                return OnObstore("s3://bucket").get("key")

        # botocore 1.45 repeats a failure for some seconds, while the engine would be retrying.
        assert wait_for(try_to_get, 30) == b"data"
    assert portal.requests[0].headers["x-amz-sso_bearer_token"] == "logged-in"
    assert "Credential=from-sso/" in service.signature()


def test_a_machines_role_needs_no_boto3(service, monkeypatch):
    def answer(request):
        keys = {"AccessKeyId": "of-role", "SecretAccessKey": "secret", "Token": "token"}
        keys["Expiration"] = in_seconds(3600).isoformat()
        return 200, json.dumps(keys) if request.path.endswith("/trainer") else "trainer"

    monkeypatch.setitem(sys.modules, "boto3", None)
    with serving(answer) as stand_in:
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", stand_in.url)
        assert OnObstore("s3://bucket").get("key") == b"data"
    assert "Credential=of-role/" in service.signature()


def test_a_pods_identity_is_renewed_when_its_token_is_refused(service, home, monkeypatch):
    def answer(request):
        keys = {"AccessKeyId": valid, "SecretAccessKey": "secret", "Token": "token"}
        return 200, json.dumps({**keys, "Expiration": in_seconds(3600).isoformat()})

    (home / "token").write_text("of-the-pod")
    service.refusal = lambda request: (
        f"={valid}/" not in request.headers["Authorization"] and (400, xml_error("ExpiredToken"))
    )
    with serving(answer) as agent:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.url)
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(home / "token"))
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", agent.url)
        for valid in ("first", "second"):
            time.sleep(0.25)
            assert OnObstore("s3://bucket").get("key") == b"data"
            assert f"={valid}/" in service.signature()
    assert [each.headers["Authorization"] for each in agent.requests] == ["of-the-pod"] * 2


@pytest.mark.parametrize("cloud", ["s3 AWS", "gs GOOGLE", "az AZURE"])
def test_a_public_bucket_needs_no_credentials(cloud, service, monkeypatch):
    scheme, prefix = cloud.split()
    monkeypatch.setenv(f"{prefix}_SKIP_SIGNATURE", "true")
    assert OnObstore(f"{scheme}://bucket").get("key") == b"data"
    assert service.signature() is None


def test_anonymous_access_to_google_leaves_obstore_no_credentials_to_look_for(home, monkeypatch):
    monkeypatch.setenv("GOOGLE_SKIP_SIGNATURE", "true")
    assert credentials.find_credentials("gs").provider()["token"] == ""


@pytest.mark.parametrize(
    ("url", "settings", "absent", "advice"),
    [
        ("s3://b", {}, None, "no credentials for S3. Set AWS_PROFILE"),
        ("s3://b", {"AWS_PROFILE": "typo"}, None, "typo.*Correct AWS_PROFILE"),
        ("s3://b", {"AWS_PROFILE": "any"}, "boto3", "pip install boto3"),
        ("gs://b", {}, None, "gcloud auth application-default login"),
        ("gs://b", {"GOOGLE_APPLICATION_CREDENTIALS": "/absent"}, None, "/absent holds no cred"),
        ("az://b", {"AZURE_STORAGE_ACCOUNT_NAME": ""}, None, "Set AZURE_STORAGE_ACCOUNT_NAME"),
        ("az://b", {"AZURE_STORAGE_CONNECTION_STRING": "x"}, None, "has no AccountKey"),
    ],
)
def test_missing_credentials_are_named_before_any_request(
    url, settings, absent, advice, service, monkeypatch
):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    if absent:
        monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(StorageError, match=advice):
        CheckpointManager(f"{url}/run").latest()
    assert not service.requests


@pytest.mark.parametrize("named_in", ["header", "body"])
@pytest.mark.parametrize("given", [None, "us-west-2"])
def test_the_region_is_discovered_once(named_in, given, service, monkeypatch):
    def refusal(request):
        if "/eu-north-1/" in (request.headers["Authorization"] or ""):
            return None
        if named_in == "header":
            return 301, xml_error("PermanentRedirect"), {"x-amz-bucket-region": "eu-north-1"}
        return 400, xml_error("AuthorizationHeaderMalformed", "<Region>eu-north-1</Region>")

    service.refusal = refusal
    for name, value in {**dict.fromkeys(KEYS, "key"), "AWS_REGION": given}.items():
        if value:
            monkeypatch.setenv(name, value)
    assert OnObstore("s3://bucket").get("key") == b"data"
    service.requests.clear()
    OnObstore("s3://bucket").put("key", bytes(100_000))
    assert len(service.requests) == 1


def test_a_region_that_is_not_named_is_asked_for(service, monkeypatch):
    for name in KEYS:
        monkeypatch.setenv(name, "key")
    service.refusal = lambda request: (301, "")
    message, may_pass = failure_of("s3://bucket")
    assert ("Set AWS_REGION" in message, may_pass) == (True, False)


def test_googles_default_credentials_are_refreshed_and_a_revoked_login_is_named(
    service, home, monkeypatch
):
    def answer(request):
        if b"refresh_token=valid" not in request.body:
            return 400, json.dumps({"error": "invalid_grant"})
        return 200, json.dumps({"access_token": f"token{len(tokens.requests)}", "expires_in": 200})

    def log_in(token):
        login = {"type": "authorized_user", "client_id": "id", "client_secret": "secret"}
        file.write_text(json.dumps({**login, "refresh_token": token}))

    (file := home / ".config/gcloud/application_default_credentials.json").parent.mkdir(
        parents=True
    )
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "tests")
    with serving(answer) as tokens:
        monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", tokens.url)
        log_in("revoked")
        message, may_pass = failure_of("gs://bucket")
        assert (message.endswith("application-default login"), may_pass) == (True, True)
        log_in("valid")
        signatures = set()
        for _ in range(2):
            time.sleep(0.25)
            assert OnObstore("gs://bucket").get("key") == b"data"
            signatures.add(service.signature())
    assert len(signatures) == 2
    assert f"Bearer token{len(tokens.requests)}" in signatures


def test_googles_workload_identity_federation(service, home, monkeypatch):
    (home / "identity").write_text("who-i-am")
    reply = json.dumps({"access_token": "federated", "expires_in": 3600})
    with serving(lambda request: (200, reply)) as tokens:
        account = {
            "type": "external_account",
            "audience": "tests",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": tokens.url,
            "credential_source": {"file": str(home / "identity")},
        }
        (home / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(home / "account.json"))
        assert OnObstore("gs://bucket").get("key") == b"data"
    assert b"who-i-am" in tokens.requests[0].body
    assert service.signature() == "Bearer federated"


def test_azures_default_chain_asks_for_a_login_and_renews_a_refused_token(
    service, home, monkeypatch
):
    def log_in(token):
        reply = {"accessToken": token, "expires_on": int(time.time()) + 3600}
        (home / "token").write_text(json.dumps(reply))

    (home / "az").write_text(f"#!/bin/sh\ncat {home}/token\n")
    (home / "az").chmod(0o755)
    message, may_pass = failure_of("az://container")
    assert (message.endswith("Run: az login"), may_pass) == (True, True)
    service.refusal = lambda request: (
        request.headers["Authorization"] != f"Bearer {valid}"
        and (401, xml_error("InvalidAuthenticationInfo"))
    )
    for valid in ("first", "second"):
        log_in(valid)
        time.sleep(0.25)
        assert OnObstore("az://container").get("key") == b"data"


def test_azures_connection_string_is_read_and_its_copies_are_not_trusted(service, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME")
    monkeypatch.delenv("AZURE_STORAGE_ENDPOINT")
    monkeypatch.setenv("HTTPS_PROXY", service.url)
    key = base64.b64encode(b"a key for the tests").decode()
    account = f"AccountName=mine;AccountKey={key};BlobEndpoint={service.url}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", account)
    assert OnObstore("az://container").get("key") == b"data"
    assert service.signature().startswith("SharedKey mine:")
    service.refusal = lambda request: (202, "", {"x-ms-copy-status": "pending"})
    assert not OnObstore("az://container").copy("key", "other")
