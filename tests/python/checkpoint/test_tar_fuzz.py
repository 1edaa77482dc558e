"""Seeded mutations of tars. With FUZZ_SECONDS set, it tries fresh seeds for that long."""

import io
import itertools
import os
import random
import tarfile
import time

import pytest

from waypost import DamagedError, UsageError
from waypost._checkpoint import archive

BLOCK = 512
# The start and length of a header's name, mode, size, type, link and prefix, and its sparse map.
FIELDS = [(0, 100), (100, 8), (124, 12), (156, 1), (157, 100), (345, 155), (386, 24), (482, 1)]
NAMES = ["", ".", "..", "/", "a", "a/", "a/b", "a//b", "./a", "../a", "/a", "a/..", "\udcff", "\0"]
NUMBERS = ["0", "1", "-1", "-512", "-1536", "511", "777", "7" * 11, "9" * 30, "1e9", "x", "0,1"]
TYPES = list("0125LKSxgX7\0")
PAX_KEYS = [
    *("path", "linkpath", "size", "mtime", "hdrcharset"),
    *(f"GNU.sparse.{key}" for key in ("size", "realsize", "name", "map", "major", "minor")),
]


def member(name, kind=tarfile.REGTYPE, data=b"", form=tarfile.PAX_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for key, value in fields.items():
        setattr(info, key, value)
    return info.tobuf(form) + data + bytes(-len(data) % BLOCK)


def random_member(rng):
    return member(
        rng.choice(NAMES) if rng.random() < 0.2 else rng.choice(["a", "b", "a/b", "c/" * 60 + "d"]),
        rng.choice([b"0", b"0", b"0", b"5", b"1", b"2"]),
        rng.choice([b"", b"", b"1\n0\n1\n", b"x" * 600]),
        rng.choice([tarfile.PAX_FORMAT, tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
        linkname=rng.choice(["a", "b", rng.choice(NAMES)]),
        pax_headers={
            rng.choice(PAX_KEYS): rng.choice(rng.choice([NAMES, NUMBERS]))
            for _ in range(rng.choice([0, 0, 1, 3]))
        },
    )


def resealed(header):
    checksum = sum(header[:148] + b" " * 8 + header[156:])
    return bytes(header[:148] + b"%06o\0 " % checksum + header[156:])


def mutate(data, rng):
    at = rng.randrange(len(data) // BLOCK) * BLOCK
    block = data[at : at + BLOCK]
    start, length = rng.choice(FIELDS)
    if rng.random() < 0.3:
        block[rng.randrange(rng.choice([40, BLOCK]))] = rng.randrange(256)
    elif rng.random() < 0.2:
        # GNU's form for numbers that are large or negative.
        number = rng.choice([-1, -BLOCK, -3 * BLOCK, 2**31, 2**62, 2**80]) % 256**length
        block[start : start + length] = (number | 1 << 8 * length - 1).to_bytes(length, "big")
    else:
        word = rng.choice(TYPES if length == 1 else rng.choice([NAMES, NUMBERS]))
        block[start : start + length] = os.fsencode(word).ljust(length, b"\0")[:length]
    data[at : at + BLOCK] = resealed(block) if block[257:262] == b"ustar" else block


def random_tar(seed):
    rng = random.Random(seed)
    data = bytearray(b"".join(random_member(rng) for _ in range(rng.randint(1, 3))))
    for _ in range(rng.randrange(4)):
        mutate(data, rng)
    data += bytes(2 * BLOCK)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def is_accepted(data):
    try:
        files = archive.unpack(data)
    except (UsageError, DamagedError):
        return False
    directories = {""}
    for path, file in files.items():
        assert not {"", ".", ".."} & set(path.split("/"))
        assert b"\0" not in os.fsencode(path)
        assert path.rpartition("/")[0] in directories
        assert file.mode <= 0o777
        if file.contents is None:
            directories.add(path)
    packed = archive.pack(files)
    assert archive.unpack(packed) == files
    with tarfile.open(fileobj=io.BytesIO(packed)) as stock:
        assert sorted(stock.getnames()) == sorted(files)
    return True


@pytest.mark.slow
def test_any_tar_is_refused_or_read_soundly():
    seconds = float(os.environ.get("FUZZ_SECONDS", "0"))
    seeds = itertools.count(random.getrandbits(48)) if seconds else range(1500)
    end = time.monotonic() + seconds
    tried = accepted = 0
    for seed in seeds:
        try:
            accepted += is_accepted(random_tar(seed))
        except Exception as error:
            raise AssertionError(f"random_tar({seed}) has found a bug.") from error
        tried += 1
        if seconds and time.monotonic() > end:
            break
    print(f"tar: {tried} tried, {accepted} accepted")
    assert tried / 10 < accepted < tried * 0.9


SPARSE = member("a", tarfile.GNUTYPE_SPARSE, form=tarfile.GNU_FORMAT)
END = bytes(2 * BLOCK)
CRASHERS = {
    "a sparse map that is cut short": resealed(SPARSE[:482] + b"\1" + SPARSE[483:]),
    "a size that leads back to its own header": member("b")
    + member("a", tarfile.GNUTYPE_SPARSE, form=tarfile.GNU_FORMAT, size=-BLOCK)
    + END,
    "a size that takes in the next member": member("a", pax_headers={"GNU.sparse.realsize": "600"})
    + member("b", data=b"x")
    + END,
}


@pytest.mark.parametrize("name", CRASHERS)
def test_earlier_crashers_are_damage(name):
    with pytest.raises(DamagedError, match="cut short or damaged"):
        archive.unpack(CRASHERS[name])
