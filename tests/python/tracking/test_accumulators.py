"""The warning of untracked plain objects, and the ordinary changes that must not draw it."""

import collections
import random
import time
import types

import numpy as np
import pytest

from waypost import tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


class Meter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.count, self.matrix = 0, np.zeros((2, 2))

    def update(self):
        self.count += 10
        self.matrix += np.random.random((2, 2))


def test_what_carries_over_between_steps_is_named(fit, capsys):
    def train(config):
        agent = types.SimpleNamespace(memory=collections.deque(maxlen=100))
        statistics, files, order = Meter(), [f"{i}.png" for i in range(5000)], np.arange(500)
        stopper = types.SimpleNamespace(best_loss=float("inf"))
        tune.track(state={})
        for _ in tune.steps(5):
            stopper.best_loss = min(stopper.best_loss, random.random())
            agent.memory.append((np.zeros(3), 1.0))
            statistics.update()
            random.shuffle(files)
            np.random.shuffle(order)
            tune.report({})

    fit(train, verbose=0)
    said = " ".join(capsys.readouterr().err.split())
    assert "The buffer 'agent/memory'" in said and "Add agent_memory=agent.memory" in said
    assert "The running state 'statistics'" in said and "The best score in 'stopper'" in said
    assert "The shuffled order 'files'" in said and "The shuffled order 'order'" in said


def test_logs_caches_and_scratch_space_draw_no_warning(fit, capsys):
    def train(config):
        losses, history, cache, outputs, metrics = [], [], {}, [], {}
        meter, scratch, mask = Meter(), np.zeros(50), np.zeros(50, int)
        timer = types.SimpleNamespace(now=0.0, last=None)
        tune.track(state={})
        for step in tune.steps(6):
            losses.append(np.float32(step))
            history.append({"step": step, "loss": 0.5})
            cache[step] = np.ones(3)
            outputs[:] = [np.random.random(3) for _ in range(4)]
            meter.reset()
            meter.update()
            scratch[:] = np.random.random(50)
            mask[:] = np.arange(50) == step
            timer.now, timer.last = time.time(), np.random.random(3)
            metrics.update(step=step, by_class=np.random.random(3))
            tune.report({})

    (result,) = fit(train, verbose=0)
    assert (result.error, capsys.readouterr().err) == (None, "")


@pytest.mark.slow(seconds=4)
def test_a_copy_of_the_weights_is_named_but_a_view_of_them_is_not(fit, capsys):
    def train(config):
        import torch

        model = torch.nn.Linear(3, 2)
        view = model.state_dict()
        shadow = {name: each.clone() for name, each in view.items()}
        tune.track(model=model)
        for _ in tune.steps(5):
            for name, each in view.items():
                shadow[name].lerp_(each.add_(1), 0.1)
            tune.report({})

    fit(train, verbose=0)
    said = " ".join(capsys.readouterr().err.split())
    assert "The copy of the weights 'shadow'" in said and "'view'" not in said
