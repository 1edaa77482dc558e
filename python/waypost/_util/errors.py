"""The exceptions that Waypost raises."""


class WaypostError(RuntimeError):
    """The base of every error that Waypost raises."""

    __module__ = "waypost"


TuneError = WaypostError


class UsageError(WaypostError, ValueError):
    """An argument, a setting or a report that cannot be used."""

    __module__ = "waypost"


class NotFoundError(UsageError, FileNotFoundError):
    """There is no checkpoint at that path, or of that step."""


class StorageError(WaypostError, OSError):
    """The filesystem refused or failed. `errno` has the cause, if there is one."""

    __module__ = "waypost"


class DamagedError(WaypostError):
    """A checkpoint or a journal does not hold the bytes that were written."""

    __module__ = "waypost"


class BusyError(WaypostError):
    """Another process is running this experiment, or saving into this directory."""

    __module__ = "waypost"


class TrialError(WaypostError):
    """Why a trial failed, with its traceback.

    It is also an instance of the class that the trial raised, or of that class's nearest base
    that this process has loaded.
    """

    __module__ = "waypost"


class ProgramError(WaypostError):
    """The program of a `tune.command` exited with an error."""

    interrupted = False  # Whether a signal from outside ended the program.
