"""Runs a search in a thread while the test watches and steers it."""

import contextlib
import ctypes
import threading
from concurrent import futures

_HALT_SECONDS = 60


class Abandoned(BaseException):
    """Raised in the thread of a search whose test has failed."""


@contextlib.contextmanager
def in_background(function, *arguments, **options):
    """Gives the call's future. The block waits for the call, or interrupts it if the test fails."""
    future = futures.Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield future
        futures.wait([future])
    except BaseException as failure:
        if not future.done():
            # A search halts at any exception in its thread, but signals reach only the main one.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(Abandoned)
            )
            thread.join(_HALT_SECONDS)
        elif future.exception() not in (None, failure):
            raise failure from future.exception()
        raise
