"""The backend for S3, Google Cloud Storage and Azure Blob Storage, which uses obstore."""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from waypost._buckets import clients
from waypost._buckets.backend import Backend
from waypost._buckets.credentials import CredentialsError
from waypost._buckets.link import Link
from waypost._util.background_call import BackgroundCall
from waypost._util.errors import UsageError
from waypost._util.paths import replacing

_PART_BYTES = 16 << 20
_MAX_PARTS = 9000  # S3 allows 10,000 parts in one upload.
_PARTS_AT_ONCE = 4
_READ_BYTES = 1 << 20
_WATCH_SECONDS = 0.2
_SMALL_BYTES = 16 << 10  # A request of this size takes no time to send on any link.
_REFUSED = re.compile(r"status code: 4(?!08|09|29)\d\d|NoSuchBucket|builder error")
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "InternalError")
_ADVICE = {
    "NoSuchBucket|ContainerNotFound": "Create the bucket, or correct its name.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
    clients.WRONG_REGION.pattern: "Set AWS_REGION to the bucket's region.",
    r"status code: 40[13]": "Check the credentials, and what they may do.",
}
_MAX_CAUSE = 330  # It leaves room for the advice in a message.

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class StalledError(TimeoutError):
    pass


def _adapting(
    method: Callable[Concatenate["OnObstore", _Arguments], _Result],
) -> Callable[Concatenate["OnObstore", _Arguments], _Result]:
    """Repeats a call that failed for its region or its credentials, once for each."""

    @functools.wraps(method)
    def call(self: "OnObstore", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        for _ in range(2):
            generation = self._clients.generation
            try:
                return method(self, *args, **kwargs)
            except self._errors.BaseError as error:
                if not self._clients.adapt(error, generation):
                    raise
        return method(self, *args, **kwargs)

    return call


class OnObstore(Backend):
    # obstore starts its threads once, so in a fork of the process that did so, a request hangs.
    _user_pid: int | None = None

    def __init__(self, url: str) -> None:
        self._url = url
        self._sent: dict[str, int] = {}
        try:
            import obstore.exceptions
            import obstore.store
        except ImportError:
            raise UsageError(f"{url} needs obstore. Run: pip install 'waypost[buckets]'") from None
        self._errors: Any = obstore.exceptions
        self._clients = clients.clients_of(url)
        self._link = Link(self._clients.ports)
        self._stalls: collections.Counter[str] = collections.Counter()

    def _store(self, requests: clients.Requests = "small") -> Any:
        try:
            return self._clients.store(requests)
        except self._errors.BaseError as error:
            raise UsageError(f"{self._url} is not set up. {self.explain(error)[0]}") from None

    def is_link_moving(self) -> bool:
        return self._link.is_moving()

    def start(self, method: str, *arguments: Any) -> BackgroundCall:
        if OnObstore._user_pid not in (None, os.getpid()):
            raise UsageError(
                f"A forked process cannot use {self._url}, since its parent has used a bucket. "
                'Start it with multiprocessing.get_context("spawn") instead.'
            )
        OnObstore._user_pid = os.getpid()
        return super().start(method, *arguments)

    @_adapting
    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            found = self._store().get(key)
            with self._link.transfer():
                return bytes(found.bytes())
        return None

    @_adapting
    def download(self, key: str, path: str) -> bool:
        try:
            found = self._store().get(key)
        except FileNotFoundError:
            return False
        version = found.meta["e_tag"]
        with self._link.transfer(), replacing(path) as temporary, open(temporary, "wb") as file:
            while True:
                resumed_at = file.tell()
                try:
                    for chunk in found.stream(min_chunk_size=_READ_BYTES):
                        file.write(chunk)
                    return True
                except self._errors.GenericError:
                    if file.tell() == resumed_at or not version:
                        raise
                # A download that broke after it got further goes on from there.
                rest = {"range": {"offset": file.tell()}, "if_match": version}
                try:
                    found = self._store().get(key, options=rest)
                except (FileNotFoundError, self._errors.PreconditionError):
                    raise InterruptedError("It changed while it was downloaded") from None

    @_adapting
    def copy(self, source: str, target: str) -> bool:
        # Azure may answer before it has copied, and fail later. obstore does not say which.
        if self._url.startswith("az:"):
            return False
        try:
            self._store().copy(source, target)
        except FileNotFoundError:
            return False
        return True

    @_adapting
    def put(self, key: str, data: bytes) -> None:
        self._put_chunks(key, [data], len(data))

    @_adapting
    def put_if_absent(self, key: str, data: bytes) -> bool:
        try:
            self._store().put(key, data, mode="create", use_multipart=False)
        except (self._errors.AlreadyExistsError, self._errors.PreconditionError):
            return False
        return True

    @_adapting
    def upload(self, key: str, path: str) -> None:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            self._put_chunks(key, iter(lambda: file.read(_PART_BYTES), b""), size)

    @_adapting
    def put_parts(self, key: str, views: Sequence[memoryview]) -> None:
        chunks = (
            view[start : start + _PART_BYTES]
            for view in views
            for start in range(0, len(view), _PART_BYTES)
        )
        self._put_chunks(key, chunks, sum(map(len, views)))

    def bytes_sent(self, key: Any, *_: Any) -> int:
        return self._sent.get(key, 0) if isinstance(key, str) else 0

    def _put_chunks(self, key: str, chunks: Iterable[Any], size: int) -> None:
        """obstore sends the chunks of an iterator as they are, where it would copy a buffer."""
        part = max(_PART_BYTES, size // _MAX_PARTS)

        if size <= _SMALL_BYTES:
            self._store().put(key, iter(chunks), use_multipart=False)
            return
        store = self._store("parts" if size > part else "large")
        # If a server or a proxy holds the bytes and passes them on slowly, a longer wait helps.
        stall_seconds = clients.STALL_SECONDS * 2 ** self._stalls[key]
        is_cut, taken = False, 0

        def counted() -> Iterator[Any]:
            nonlocal taken
            for chunk in chunks:
                if is_cut:
                    raise StalledError
                watch.note_request()
                taken += len(chunk)
                yield chunk
            watch.note_request()

        def send() -> None:
            store.put(
                key,
                counted(),
                use_multipart=size > part,
                chunk_size=part,
                max_concurrency=_PARTS_AT_ONCE,
            )

        try:
            with self._link.upload(stall_seconds) as watch:
                sending = BackgroundCall(send)
                while not sending.wait(_WATCH_SECONDS):
                    if is_cut := watch.has_stalled():
                        self._stalls[key] += 1
                        raise StalledError(f"Nothing was sent or answered for {stall_seconds:g} s")
                    # obstore takes a chunk only when it has room, so all but a few parts are sent.
                    least = taken - (_PARTS_AT_ONCE + 2) * part
                    self._sent[key] = max(least, min(watch.estimate_sent(), taken))
            # The error's traceback refers to the call, and the cycle would keep the chunks in use.
            error, sending.error = sending.error, None
            if error:
                raise error
            del self._stalls[key]
        finally:
            error = None
            self._sent.pop(key, None)

    @_adapting
    def list(self, directory: str) -> Sequence[tuple[str, int, str]]:
        pages = self._store().list(directory or None, chunk_size=1000)
        return [
            (each["path"], each["size"], each["e_tag"] or "") for page in pages for each in page
        ]

    @_adapting
    def remove(self, keys: Sequence[str]) -> None:
        try:
            self._store().delete(list(keys))
        except FileNotFoundError:
            # S3 ignores a missing key, but the other services stop a batch at one.
            for key in keys:
                with contextlib.suppress(FileNotFoundError):
                    self._store().delete(key)

    def diagnose(self, error: Exception) -> tuple[str, bool]:
        if isinstance(error, CredentialsError | UsageError):
            return str(error), isinstance(error, CredentialsError)
        whole = str(error).partition("\n\nDebug source")[0]
        # A service's reply may quote the request, so only its code is kept.
        code = re.search(r"<Code>(\w+)</Code>", whole)
        text = re.split(r"<\?xml|<Error>", whole)[0] + (code[1] if code else "")
        is_refusal = _REFUSED.search(text) or clients.WRONG_REGION.search(text)
        passing = self._errors.GenericError, StalledError, InterruptedError
        is_transient = isinstance(error, passing) and (
            not is_refusal or text.endswith(_TRANSIENT_CODES)
        )
        advice = next((words for sign, words in _ADVICE.items() if re.search(sign, text)), "")
        if (found := self._clients.credentials) and clients.STALE_CREDENTIALS.search(text):
            # The search waits for a login as it would for the end of an outage.
            advice, is_transient = found.advice, found.can_renew
        if len(text) > _MAX_CAUSE:
            text = f"{text[: _MAX_CAUSE // 2]}...{text[-_MAX_CAUSE // 2 :]}"
        return f"{text.rstrip('. ')}. {advice}", is_transient
