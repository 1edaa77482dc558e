"""Which release of torch this process has imported."""

import re
import sys

from waypost._util.user_warnings import warn

OLDEST = (2, 4)


def is_before(*release: int) -> bool:
    """It is false without torch, and for a build whose version is not a number."""
    found = re.match(r"(\d+)\.(\d+)", getattr(sys.modules.get("torch"), "__version__", ""))
    return found is not None and tuple(map(int, found.groups())) < release


def warn_if_unsupported() -> None:
    if is_before(*OLDEST):
        oldest = ".".join(map(str, OLDEST))
        warn(
            "old-torch",
            f"This is torch {sys.modules['torch'].__version__}, and Waypost supports {oldest} and "
            f"newer, so ranks, saves and resumes may fail. Run: pip install 'torch>={oldest}'",
        )
