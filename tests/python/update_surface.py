"""Adds what has become public to the lists in surface/, and writes docs/api.md.

It takes nothing out. To drop a line on purpose, delete it from its list first.
"""

import sys
import tempfile
from pathlib import Path

from surface import compare, lists, reference


def main():
    found, broken = {}, []
    for name in lists.NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            found[name] = lists.found(name, Path(scratch))
        broken += compare.differences(lists.listed(name), found[name])[0]
    if broken:
        sys.exit("\n".join(["Nothing was written, since this would break users' code:", *broken]))
    for name, lines in found.items():
        lists.path_of(name).write_text("".join(f"{line}\n" for line in lines))
    reference.PAGE.write_text(reference.page())


if __name__ == "__main__":
    main()
