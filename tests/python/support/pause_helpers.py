import os
import signal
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
        wait_for(have_settled)
        os.kill(os.getpid(), signal.SIGUSR1)

    with ThreadPoolExecutor() as pool, pytest.raises(SystemExit):
        pool.submit(interrupt)
        search()
