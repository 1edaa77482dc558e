"""A tree of files in memory, and its form as an uncompressed tar."""

import io
import posixpath
from typing import TYPE_CHECKING, NamedTuple

from waypost import _core
from waypost._util.errors import DamagedError, UsageError

if TYPE_CHECKING:
    from tarfile import TarInfo

# In a checkpoint's dict form: a key for the tar of its other files, or an attribute that holds its
# metadata and preprocessor.
FILES_KEY = "__waypost_files__"

_MAX_MEMBERS = 1_000_000
_MAX_LINKS_IN_A_ROW = 8
_BLOCK = 512


class File(NamedTuple):
    mode: int
    contents: bytes | memoryview | None  # None for a directory.


# Files by relative path. Each comes after its directory.
Files = dict[str, File]


def pack(files: Files) -> bytes:
    """Build the tar of the files. The same files always give the same bytes."""
    import tarfile

    parts: list[bytes | memoryview] = []
    for path in sorted(files, key=lambda path: path.split("/")):
        mode, contents = files[path]
        member = tarfile.TarInfo(path)
        if contents is None:
            member.type, member.mode = tarfile.DIRTYPE, 0o755
        else:
            member.size, member.mode = len(contents), mode
        parts += member.tobuf(tarfile.PAX_FORMAT), contents or b"", bytes(-member.size % _BLOCK)
    return b"".join([*parts, bytes(2 * _BLOCK)])


def unpack(data: bytes) -> Files:
    """Read a tar's files as views of `data`. A link becomes a copy of its target."""
    members = {_contained(member.name): member for member in _list_members(data)}
    members.pop(".", None)
    files: Files = {}
    for path, member in members.items():
        parts = path.split("/")
        for depth in range(1, len(parts)):
            parent = "/".join(parts[:depth])
            if parent in members and not members[parent].isdir():
                raise UsageError(f"The tar is refused: {path!r} lies inside a file or a link.")
            files[parent] = File(0o755, None)
        if member.isdir():
            files[path] = File(0o755, None)
            continue
        target = _follow_links(path, members)
        contents = memoryview(data)[target.offset_data : target.offset_data + target.size]
        files[path] = File(target.mode & 0o777 | 0o400, contents)
    return files


def _list_members(data: bytes) -> list["TarInfo"]:
    import tarfile

    members: list[TarInfo] = []
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            while member := archive.next():
                members.append(member)
                # A false size could lead back to an earlier header, or into the next member.
                size = member.size if member.isreg() and not member.issparse() else 0
                if not 0 <= size <= archive.offset - member.offset_data:
                    raise tarfile.ReadError
                if len(members) > _MAX_MEMBERS:
                    raise UsageError(f"The tar is refused: it has over {_MAX_MEMBERS:,} members.")
            # tarfile treats a truncated or damaged header as the end of the archive.
            is_whole = data[archive.offset : archive.offset + _BLOCK] == bytes(_BLOCK)
    except UsageError:
        raise
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        is_whole = False
    if is_whole:
        return members
    if members or data[257:262] == b"ustar":
        raise DamagedError("The checkpoint's tar is cut short or damaged.")
    raise UsageError("These bytes are not an uncompressed tar, such as Checkpoint.to_bytes gives.")


def _contained(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise UsageError(f"The tar is refused: the path {name!r} leaves its directory.")
    if name.count("/") > _core.MAX_NESTING:
        raise UsageError(f"The tar is refused: it nests deeper than {_core.MAX_NESTING} levels.")
    return posixpath.normpath(name)


def _follow_links(path: str, members: dict[str, "TarInfo"]) -> "TarInfo":
    at = path
    for _ in range(_MAX_LINKS_IN_A_ROW):
        member = members.get(at)
        if member and member.isreg() and not member.issparse():
            return member
        if not member or not (member.issym() or member.islnk()):
            break
        start = posixpath.dirname(at) if member.issym() else ""
        at = _contained(posixpath.normpath(posixpath.join(start, member.linkname)))
    raise UsageError(f"The tar is refused: {path!r} is not a plain file, or a link to one in it.")
