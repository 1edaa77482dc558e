"""The backend for S3, Google Cloud Storage and Azure Blob Storage, which uses obstore."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from waypost._buckets.backend import Backend
from waypost._util.background_call import BackgroundCall
from waypost._util.errors import UsageError
from waypost._util.paths import replacing

_PART_BYTES = 16 << 20
_MAX_PARTS = 9000  # S3 allows 10,000 parts in one upload.
_PARTS_AT_ONCE = 4
_REFUSED = re.compile(r"status code: 4(?!08|09|29)\d\d|NoSuchBucket|builder error")
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "InternalError")
_ADVICE = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "403": "Check the credentials in the environment, and what they may do.",
    "401": "Check the credentials in the environment.",
}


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
        endpoints = (value for name, value in os.environ.items() if "_ENDPOINT" in name)
        options: Any = {
            "allow_http": any(each.startswith("http://") for each in endpoints),
            "timeout": timedelta(minutes=30),
            "read_timeout": timedelta(seconds=60),
        }
        # obstore retries each part, so that one lost part does not restart a large upload.
        retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=60)}
        try:
            self._store: Any = obstore.store.from_url(
                url, client_options=options, retry_config=retries
            )
        except self._errors.BaseError as error:
            raise UsageError(f"{url} is not set up. {self.explain(error)[0]}") from None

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
            return bytes(self._store.get(key).bytes())
        return None

    def download(self, key: str, path: str) -> bool:
        try:
            found = self._store.get(key)
        except FileNotFoundError:
            return False
        with replacing(path) as temporary, open(temporary, "wb") as file:
            for chunk in found.stream(min_chunk_size=_PART_BYTES):
                file.write(chunk)
        return True

    def copy(self, source: str, target: str) -> bool:
        try:
            self._store.copy(source, target)
        except FileNotFoundError:
            return False
        return True

    def put(self, key: str, data: bytes) -> None:
        self._store.put(key, data, use_multipart=False)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        try:
            self._store.put(key, data, mode="create", use_multipart=False)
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

        def counted() -> Iterator[Any]:
            taken = 0
            for chunk in chunks:
                # obstore takes a chunk only when it has room, so all but its last parts are sent.
                self._sent[key] = max(0, taken - (_PARTS_AT_ONCE + 1) * part)
                yield chunk
                taken += len(chunk)

        try:
            self._store.put(
                key,
                counted(),
                use_multipart=size > part,
                chunk_size=part,
                max_concurrency=_PARTS_AT_ONCE,
            )
        finally:
            self._sent.pop(key, None)

    def list(self, directory: str) -> Sequence[tuple[str, int, str]]:
        pages = self._store.list(directory or None, chunk_size=1000)
        return [
            (each["path"], each["size"], each["e_tag"] or "") for page in pages for each in page
        ]

    def remove(self, keys: Sequence[str]) -> None:
        try:
            self._store.delete(list(keys))
        except FileNotFoundError:
            # S3 ignores a missing key, but the other services stop a batch at one.
            for key in keys:
                with contextlib.suppress(FileNotFoundError):
                    self._store.delete(key)

    def diagnose(self, error: Exception) -> tuple[str, bool]:
        text = str(error).partition("\n\nDebug source")[0]
        # A service's reply may quote the request, so only its code is kept.
        code = re.search(r"<Code>(\w+)</Code>", text)
        text = text.partition("<?xml")[0] + (code[1] if code else "")
        advice = next(
            (words for sign, words in _ADVICE.items() if re.search(rf"\b{sign}\b", text)), ""
        )
        is_refusal = _REFUSED.search(text) and not text.endswith(_TRANSIENT_CODES)
        is_transient = isinstance(error, self._errors.GenericError) and not is_refusal
        return f"{text}. {advice}", is_transient
