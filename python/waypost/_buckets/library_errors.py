"""Tells which errors of fsspec's and pyarrow's filesystems may pass.

Each library has errors of its own, and wraps those of its client. None of them is imported here.
"""

import errno
import re
from collections.abc import Iterator

_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_PASSING_CODES = frozenset({"RequestTimeout", "SlowDown", "OperationAborted", "IncompleteBody"})
# By the names of their base classes: failures of the network in botocore, aiohttp, google-auth and
# azure-core, and gcsfs's check of what has arrived.
_NETWORK_ERRORS = frozenset(
    {
        "ConnectionError",
        "HTTPClientError",
        "IncompleteReadError",
        "ResponseParserError",
        "ClientConnectionError",
        "ClientPayloadError",
        "TransportError",
        "ServiceRequestError",
        "ServiceResponseError",
        "ChecksumError",
    }
)
_FINAL_ERRORS = (PermissionError, FileNotFoundError, NotADirectoryError, IsADirectoryError)
_FINAL_ERRNOS = frozenset({errno.EINVAL, errno.ENAMETOOLONG, errno.EROFS, errno.ENOSYS})
# gcsfs's 403, and all that pyarrow has to say, are a plain OSError.
_FINAL_WORDS = re.compile(
    r"^Forbidden|ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH"
    r"|ExpiredToken|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT"
    r"|(HTTP status|Azure Error: \[\w*\]) 4(?!08|29)\d\d"
)


def may_pass(error: BaseException) -> bool:
    for each in _causes(error):
        if (verdict := _by_reply(each)) is not None:
            return verdict
        if _NETWORK_ERRORS & {kind.__name__ for kind in type(each).__mro__}:
            return True
    return (
        isinstance(error, OSError)
        and not isinstance(error, _FINAL_ERRORS)
        and error.errno not in _FINAL_ERRNOS
        and not _FINAL_WORDS.search(str(error))
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain of causes can be a cycle.
        if error is not None:
            yield error
            error = error.__cause__


def _by_reply(error: BaseException) -> bool | None:
    """The verdict of the service's reply, if the error holds one."""
    if isinstance(reply := getattr(error, "response", None), dict):  # botocore's
        if reply.get("Error", {}).get("Code") in _PASSING_CODES:
            return True
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        statuses = (getattr(error, name, None) for name in ("status_code", "status", "code"))
        status = next((each for each in statuses if isinstance(each, int)), None)
    return status in _PASSING_STATUSES if status and status >= 300 else None
