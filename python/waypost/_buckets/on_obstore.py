"""The backend for S3, Google Cloud Storage and Azure Blob Storage, which uses obstore."""

import collections
import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, Literal

from waypost._buckets.backend import Backend
from waypost._buckets.link import Link, UploadWatch
from waypost._util.background_call import BackgroundCall
from waypost._util.errors import UsageError
from waypost._util.paths import replacing

_PART_BYTES = 16 << 20
_MAX_PARTS = 9000  # S3 allows 10,000 parts in one upload.
_PARTS_AT_ONCE = 4
_READ_BYTES = 1 << 20
_STALL_SECONDS = 60.0
_WATCH_SECONDS = 0.2
_SMALL_BYTES = 16 << 10  # A request of this size takes no time to send on any link.
_REFUSED = re.compile(r"status code: 4(?!08|09|29)\d\d|NoSuchBucket|builder error")
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "InternalError")
_ADVICE = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "403": "Check the credentials in the environment, and what they may do.",
    "401": "Check the credentials in the environment.",
}

# The requests that share a client: those with no large body, large ones, and parts of uploads.
_Requests = Literal["small", "large", "parts"]


class StalledError(TimeoutError):
    pass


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
        self._link = Link(_service_ports())
        self._stalls: collections.Counter[str] = collections.Counter()
        self._stores: dict[_Requests, Any] = {}
        self._lock = threading.Lock()
        try:
            self._store()
        except self._errors.BaseError as error:
            raise UsageError(f"{url} is not set up. {self.explain(error)[0]}") from None

    def _store(self, requests: _Requests = "small") -> Any:
        import obstore.store

        with self._lock:
            if requests not in self._stores:
                self._stores[requests] = obstore.store.from_url(self._url, **_settings(requests))
            return self._stores[requests]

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

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return bytes(self._store().get(key).bytes())
        return None

    def download(self, key: str, path: str) -> bool:
        try:
            found = self._store().get(key)
        except FileNotFoundError:
            return False
        version = found.meta["e_tag"]
        with replacing(path) as temporary, open(temporary, "wb") as file:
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

    def copy(self, source: str, target: str) -> bool:
        try:
            self._store().copy(source, target)
        except FileNotFoundError:
            return False
        return True

    def put(self, key: str, data: bytes) -> None:
        self._put_chunks(key, [data], len(data))

    def put_if_absent(self, key: str, data: bytes) -> bool:
        try:
            self._store().put(key, data, mode="create", use_multipart=False)
        except (self._errors.AlreadyExistsError, self._errors.PreconditionError):
            return False
        return True

    def upload(self, key: str, path: str) -> None:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            self._put_chunks(key, iter(lambda: file.read(_PART_BYTES), b""), size)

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
        # If a server or a proxy holds the bytes and passes them on slowly, a longer wait helps.
        stall_seconds = _STALL_SECONDS * 2 ** self._stalls[key]
        watch = UploadWatch(self._link, stall_seconds)
        is_cut = False

        def counted() -> Iterator[Any]:
            taken = 0
            for chunk in chunks:
                if is_cut:
                    raise StalledError
                # obstore takes a chunk only when it has room, so all but its last parts are sent.
                self._sent[key] = max(0, taken - (_PARTS_AT_ONCE + 1) * part)
                watch.note_request()
                yield chunk
                taken += len(chunk)
            watch.note_request()

        def send() -> None:
            self._store("parts" if size > part else "large").put(
                key,
                counted(),
                use_multipart=size > part,
                chunk_size=part,
                max_concurrency=_PARTS_AT_ONCE,
            )

        try:
            sending = BackgroundCall(send)
            while not sending.wait(_WATCH_SECONDS):
                if is_cut := watch.has_stalled():
                    self._stalls[key] += 1
                    raise StalledError(f"Nothing was sent or answered for {stall_seconds:g} s")
            # The error's traceback refers to the call, and the cycle would keep the chunks in use.
            error, sending.error = sending.error, None
            if error:
                raise error
            del self._stalls[key]
        finally:
            error = None
            self._sent.pop(key, None)

    def list(self, directory: str) -> Sequence[tuple[str, int, str]]:
        pages = self._store().list(directory or None, chunk_size=1000)
        return [
            (each["path"], each["size"], each["e_tag"] or "") for page in pages for each in page
        ]

    def remove(self, keys: Sequence[str]) -> None:
        try:
            self._store().delete(list(keys))
        except FileNotFoundError:
            # S3 ignores a missing key, but the other services stop a batch at one.
            for key in keys:
                with contextlib.suppress(FileNotFoundError):
                    self._store().delete(key)

    def diagnose(self, error: Exception) -> tuple[str, bool]:
        text = str(error).partition("\n\nDebug source")[0]
        # A service's reply may quote the request, so only its code is kept.
        code = re.search(r"<Code>(\w+)</Code>", text)
        text = text.partition("<?xml")[0] + (code[1] if code else "")
        advice = next(
            (words for sign, words in _ADVICE.items() if re.search(rf"\b{sign}\b", text)), ""
        )
        passing = self._errors.GenericError, StalledError, InterruptedError
        is_refusal = _REFUSED.search(text) and not text.endswith(_TRANSIENT_CODES)
        is_transient = isinstance(error, passing) and not is_refusal
        return f"{text}. {advice}", is_transient


def _settings(requests: _Requests) -> dict[str, Any]:
    endpoints = (value for name, value in os.environ.items() if "_ENDPOINT" in name)
    options: dict[str, Any] = {
        "allow_http": any(each.startswith("http://") for each in endpoints),
        "timeout": timedelta(days=1),
    }
    # This also runs while a request is sent, so it suits only those that take no time to send.
    if requests == "small":
        options["read_timeout"] = timedelta(seconds=_STALL_SECONDS)
    # obstore retries each part, so that one lost part does not restart a large upload. A whole
    # object is left to the engine, or one that was given up could come back over a newer one.
    retries = {
        "small": {"max_retries": 3, "retry_timeout": timedelta(seconds=_STALL_SECONDS)},
        "large": {"max_retries": 0},
        "parts": {"max_retries": 5, "retry_timeout": timedelta(minutes=14)},
    }
    return {"client_options": options, "retry_config": retries[requests]}


def _service_ports() -> set[int]:
    addresses = (
        value
        for name, value in os.environ.items()
        if re.search("_ENDPOINT|_BASE_URL|_PROXY", name.upper())
    )
    return {80, 443, *map(int, re.findall(r":(\d+)(?=/|\s|$)", " ".join(addresses)))}
