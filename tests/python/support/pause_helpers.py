import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import waypost
from support.helpers import wait_for
from waypost import tune


def pause_this_trial(path):
    waypost.open_experiment(path).pause(tune.get_context().get_trial_id())


def run_until(statuses, path, search):
    """Ends a search by a signal, which would otherwise wait for commands for its paused trials."""

    def have_settled():
        try:
            return [trial.status for trial in waypost.open_experiment(path).trials] == statuses
        except waypost.UsageError:  # It is not there yet.
            return False

    def interrupt():
        try:
            wait_for(lambda: has_ended.is_set() or have_settled())
        finally:
            # The signal would end the test run itself once the search has stopped handling it.
            if not has_ended.is_set():
                os.kill(os.getpid(), signal.SIGUSR1)

    has_ended = threading.Event()
    with ThreadPoolExecutor() as pool, pytest.raises(SystemExit):
        interrupter = pool.submit(interrupt)
        try:
            search()
        finally:
            has_ended.set()
    interrupter.result()
