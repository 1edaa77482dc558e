"""Finds credentials as each cloud's own tools do.

obstore itself reads keys from the environment, and asks a machine for its role. The rest of each
chain needs the cloud's library, which is imported only then.
"""

import dataclasses
import importlib.util
import json
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from waypost._util.errors import UsageError

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
# obstore asks again when five minutes are left, so this makes it ask each minute. Its default is
# longer than the ten minutes for which boto3's credentials are sure to last.
_BOTO3_TTL = timedelta(minutes=6)
_AZURE_SETTINGS = re.compile(
    "AZURE_(STORAGE_)?((ACCOUNT|ACCESS|MASTER|SAS)_KEY|(SAS_)?TOKEN|CLIENT_SECRET|CREDENTIAL_TYPE"
    "|FEDERATED_TOKEN_FILE|(MSI|IDENTITY)_ENDPOINT|OBJECT_ID|MSI_RESOURCE_ID|FABRIC_.*)"
)
_CONNECTION_STRING_KEYS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
    "UseDevelopmentStorage": "use_emulator",
}


class CredentialsError(Exception):
    """No credentials can be had now. A login may change that. The message ends with advice."""


@dataclasses.dataclass(frozen=True)
class Credentials:
    advice: str  # What to do when the service refuses them.
    can_renew: bool = True  # Whether looking again can give others.
    provider: Callable[[], Any] | None = None  # Without one, obstore finds them itself.
    config: dict[str, str] = dataclasses.field(default_factory=dict)  # For obstore.


def find_credentials(scheme: str) -> Credentials:
    """This may run a program or make requests."""
    return {"s3": _for_s3, "gs": _for_google, "az": _for_azure}[scheme]()


def _for_s3() -> Credentials:
    usual = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    if _is_true("AWS_SKIP_SIGNATURE"):
        return Credentials(f"Unset AWS_SKIP_SIGNATURE. {usual}", can_renew=False)
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        return Credentials(
            "Keys in the environment cannot be renewed. Unset AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, set AWS_PROFILE, and resume.",
            can_renew=False,
        )
    profile = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    files = (
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
        os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config",
    )
    if profile or any(os.path.exists(os.path.expanduser(each)) for each in files):
        if not _is_installed("boto3"):
            usual = "An AWS profile needs boto3. Run: pip install boto3"
            if profile:
                raise UsageError(usual)
        elif found := _from_aws_profile(profile or "default"):
            return found
    has_role = _any_set("AWS_(WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_.*|METADATA_ENDPOINT)")
    if not has_role and _is_true("AWS_EC2_METADATA_DISABLED"):
        raise UsageError(f"There are no credentials for S3. {usual}")
    return Credentials(f"This machine's role was tried. {usual}")


def _from_aws_profile(profile: str) -> Credentials | None:
    import boto3
    import botocore.exceptions
    from obstore.auth.boto3 import Boto3CredentialProvider

    advice = f"Renew the credentials of the AWS profile {profile}."
    try:
        session = boto3.Session()
        if any("sso" in name for name in session._session.get_scoped_config()):
            advice = f"Run: aws sso login --profile {profile}"
        if session.get_credentials() is None:
            return None
        config = {"region": session.region_name} if session.region_name else {}
        # A profile's keys may be for another service that speaks S3.
        endpoint = session.client("s3").meta.endpoint_url
    except (botocore.exceptions.ProfileNotFound, botocore.exceptions.ConfigParseError) as error:
        raise UsageError(f"{error}. Correct AWS_PROFILE, or run: aws configure") from None
    except Exception as error:
        raise CredentialsError(_failure(error, advice)) from None
    if not _any_set("AWS_ENDPOINT(_URL|_URL_S3)?") and ".amazonaws.com" not in endpoint:
        config["endpoint"] = endpoint
    return Credentials(advice, True, Boto3CredentialProvider(session, ttl=_BOTO3_TTL), config)


def _for_google() -> Credentials:
    login = "Run: gcloud auth application-default login"
    if _is_true("GOOGLE_SKIP_SIGNATURE"):
        # Without a provider, obstore would still ask the metadata server before a deletion.
        advice = f"Unset GOOGLE_SKIP_SIGNATURE. {login}"
        return Credentials(advice, False, lambda: {"token": "", "expires_at": None})
    if _any_set("GOOGLE_BEARER_TOKEN"):
        return Credentials(f"Unset GOOGLE_BEARER_TOKEN, which cannot be renewed. {login}", False)
    renew_key = "Put a valid key of the service account in its place."
    if _any_set("GOOGLE_SERVICE_ACCOUNT(_PATH|_KEY)?|SERVICE_ACCOUNT"):
        return Credentials(renew_key)
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    home = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    path = named or os.path.join(home, "application_default_credentials.json")
    if not named and not os.path.exists(path):
        if _is_true("NO_GCE_CHECK"):
            raise UsageError(f"There are no credentials for Google Cloud Storage. {login}")
        return Credentials(f"This machine's service account was tried. {login}")
    try:
        with open(path, "rb") as file:
            kind = json.load(file)["type"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} holds no credentials ({type(error).__name__}). Correct "
            f"GOOGLE_APPLICATION_CREDENTIALS, or unset it. {login}"
        ) from None
    if kind == "service_account":
        return Credentials(renew_key, config={"application_credentials": path})
    if not all(map(_is_installed, ("google.auth", "requests"))):
        if kind == "authorized_user":
            return Credentials(login, config={"application_credentials": path})
        raise UsageError(f"{path} needs google-auth. Run: pip install 'google-auth[requests]'")
    import google.auth
    from obstore.auth.google import GoogleCredentialProvider

    advice = f"Renew the credentials in {path}." if named else login
    try:
        found, _ = google.auth.default(scopes=[_GOOGLE_SCOPE])
    except Exception as error:
        raise CredentialsError(_failure(error, advice)) from None
    return Credentials(advice, True, GoogleCredentialProvider(found))


def _for_azure() -> Credentials:
    login = "Run: az login"
    if _is_true("AZURE_USE_AZURE_CLI"):
        return Credentials(login)
    fixed = "Credentials in the environment cannot be renewed. Replace or unset them, and resume."
    if _any_set(_AZURE_SETTINGS) or _is_true("AZURE_SKIP_SIGNATURE", "AZURE_STORAGE_USE_EMULATOR"):
        return Credentials(fixed, can_renew=not _any_set("AZURE_STORAGE_.*(KEY|TOKEN)"))
    if connection := os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
        return Credentials(fixed, can_renew=False, config=_azure_connection(connection))
    if not _any_set("AZURE_STORAGE_ACCOUNT_NAME"):
        raise UsageError("Set AZURE_STORAGE_ACCOUNT_NAME to the container's storage account.")
    if not _is_installed("azure.identity"):
        return Credentials(
            "This machine's managed identity was tried. For the rest of Azure's default chain, "
            "run: pip install azure-identity"
        )
    from obstore.auth.azure import AzureCredentialProvider

    return Credentials(login, True, AzureCredentialProvider())


def _azure_connection(text: str) -> dict[str, str]:
    fields = {name: value for name, _, value in (each.partition("=") for each in text.split(";"))}
    config = {key: fields[name] for name, key in _CONNECTION_STRING_KEYS.items() if name in fields}
    if "endpoint" not in config and {"AccountName", "EndpointSuffix"} <= fields.keys():
        config["endpoint"] = f"https://{fields['AccountName']}.blob.{fields['EndpointSuffix']}"
    if named := re.match(r"\w+://([^.]+)\.blob\.", config.get("endpoint", "")):
        config.setdefault("account_name", named[1])
    if not config.keys() & {"account_key", "sas_key", "use_emulator"}:
        raise UsageError(
            "AZURE_STORAGE_CONNECTION_STRING has no AccountKey or SharedAccessSignature. Correct "
            "it, or unset it."
        )
    return config


def _failure(error: Exception, advice: str) -> str:
    return f"No credentials could be had: {str(error)[:200].rstrip('. ')}. {advice}"


def _is_true(*names: str) -> bool:
    return any(
        os.environ.get(name, "").lower() in ("1", "true", "on", "yes", "y") for name in names
    )


def _any_set(names: str | re.Pattern[str]) -> bool:
    return any(value and re.fullmatch(names, name) for name, value in os.environ.items())


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
