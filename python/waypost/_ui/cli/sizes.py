"""Numbers of bytes as people write and read them."""

import re

from waypost._util.errors import UsageError

_PREFIXES = "KMGTP"
_SIZE = re.compile(
    r"(\d{1,20}(?:\.\d+)?(?:e\+?\d\d?)?) ?(?:([KMGTP])(i)?)?B?", re.IGNORECASE | re.ASCII
)


def parse_size(words: str) -> int:
    if not (match := _SIZE.fullmatch(words.strip().replace("_", ""))):
        raise UsageError(f"{words!r} is not a size. Write one such as 500MB, 20GiB or 1000000.")
    number, prefix, is_binary = match.groups()
    power = _PREFIXES.index(prefix.upper()) + 1 if prefix else 0
    return int(round(float(number) * (1024 if is_binary else 1000) ** power, 0))


def shown_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{count / 1024**power:.1f} {_PREFIXES[power - 1]}iB" if power else f"{count} B"
