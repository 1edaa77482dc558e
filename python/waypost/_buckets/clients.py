"""obstore's clients of one bucket, which are made anew when its region or credentials change."""

import functools
import os
import re
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from datetime import timedelta
from typing import Any, Literal

from waypost._buckets.credentials import Credentials, find_credentials

STALL_SECONDS = 60.0

# The requests that share a client: those with no large body, large ones, and parts of uploads.
Requests = Literal["small", "large", "parts"]

# The errors that fresh credentials may cure.
STALE_CREDENTIALS = re.compile(
    r"ExpiredToken|InvalidToken|TokenRefreshRequired|InvalidAccessKeyId|AuthenticationFailed"
    r"|status code: 401|credential provider|token request|/api/token|/security-credentials"
)
WRONG_REGION = re.compile("redirect without LOCATION|AuthorizationHeaderMalformed|IllegalLocation")

_SETTING_NAMES = re.compile("AWS_|AZURE_|GOOGLE_|CLOUDSDK_|HOME$|.*_PROXY$", re.IGNORECASE)
_SECONDS_BETWEEN_RENEWALS = 1


class Clients:
    """Any thread may use it."""

    def __init__(self, url: str) -> None:
        self.credentials: Credentials | None = None  # Those that were found last.
        self.generation = 0  # It counts the times that the clients were dropped.
        self._url = url
        self._lock = threading.Lock()
        self._stores: dict[Requests, Any] = {}
        self._region: dict[str, str] = {}
        self._is_stale = True
        self._found_at = 0.0

    def store(self, requests: Requests) -> Any:
        import obstore.store

        with self._lock:
            if self._is_stale or self.credentials is None:
                self.credentials = find_credentials(self._url.partition(":")[0])
                self._is_stale, self._found_at = False, time.monotonic()
            if requests not in self._stores:
                config: Any = self.credentials.config | self._region
                self._stores[requests] = obstore.store.from_url(
                    self._url,
                    config=config,
                    credential_provider=self.credentials.provider,
                    client_options=self._options(requests),
                    retry_config=_retries(requests),
                )
            return self._stores[requests]

    def adapt(self, error: Exception, generation: int) -> bool:
        """React to the error of a request of that generation. Return whether to make it again."""
        text = str(error)
        region = self._region_named_by(text) if WRONG_REGION.search(text) else None
        if not region and not STALE_CREDENTIALS.search(text):
            return False
        with self._lock:
            if generation != self.generation:
                return True
            if region:
                self._region = {"region": region}
            elif self.credentials and self.credentials.can_renew:
                if time.monotonic() - self._found_at < _SECONDS_BETWEEN_RENEWALS:
                    return False
                self._is_stale = True
            else:
                return False
            self._stores = {}
            self.generation += 1
            return True

    def ports(self) -> set[int]:
        """Those that the connections may lead to."""
        addresses = " ".join(self._settings("_ENDPOINT|_BASE_URL|_PROXY"))
        return {80, 443, *map(int, re.findall(r":(\d+)(?=/|\s|$)", addresses))}

    def _settings(self, names: str) -> list[str]:
        found = self.credentials.config if self.credentials else {}
        settings = os.environ | {f"_{name}": value for name, value in found.items()}
        return [value for name, value in settings.items() if re.search(names, name.upper())]

    def _options(self, requests: Requests) -> Any:
        endpoints = self._settings("_ENDPOINT|_BASE_URL")
        options = {
            "allow_http": any(each.startswith("http://") for each in endpoints),
            "timeout": timedelta(days=1),
        }
        # This also runs while a request is sent, so it suits only those that take no time to send.
        if requests == "small":
            options["read_timeout"] = timedelta(seconds=STALL_SECONDS)
        return options

    def _region_named_by(self, error: str) -> str | None:
        """S3 names a bucket's region in a header, even to a request that it refuses."""
        if named := re.search(r"<Region>([\w-]+)</Region>", error):
            return named[1]
        if not (asked := re.search(r"https?://\S+", error)):
            return None
        url = urllib.parse.urlsplit(asked[0])
        bucket = self._url.partition("://")[2]
        path = bucket if url.path.split("/")[1:2] == [bucket] else ""
        request = urllib.request.Request(f"{url.scheme}://{url.netloc}/{path}", method="HEAD")
        try:
            reply = urllib.request.urlopen(request, timeout=STALL_SECONDS)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        except OSError as failure:
            raise InterruptedError(f"The bucket's region is not known: {failure}") from None
        with reply:
            return reply.headers["x-amz-bucket-region"] or None


def clients_of(url: str) -> Clients:
    """They are shared, since finding credentials can take seconds."""
    settings = frozenset(each for each in os.environ.items() if _SETTING_NAMES.match(each[0]))
    return _shared_clients(url, settings)


@functools.lru_cache(maxsize=16)
def _shared_clients(url: str, _settings: object) -> Clients:
    return Clients(url)


def _retries(requests: Requests) -> Any:
    # obstore retries each part, so that one lost part does not restart a large upload, for as long
    # as its signature lasts. A whole object is left to the engine, or one that was given up could
    # come back over a newer one.
    return {
        "small": {"max_retries": 3, "retry_timeout": timedelta(seconds=STALL_SECONDS)},
        "large": {"max_retries": 0},
        "parts": {"max_retries": 5, "retry_timeout": timedelta(minutes=14)},
    }[requests]
