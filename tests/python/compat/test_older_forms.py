"""The forms of Ray 1.x and 2.0 that scripts still use."""

import pytest

from waypost import air, tune
from waypost.air import session
from waypost.air.checkpoint import Checkpoint
from waypost.air.config import CheckpointConfig, FailureConfig
from waypost.air.constants import TRAINING_ITERATION

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def test_a_script_for_air_resumes_after_a_failure(tmp_path):
    def train(config):
        start = session.get_checkpoint().to_dict()["step"] if session.get_checkpoint() else 0
        for step in range(start + 1, 4):
            facts = {
                "names": [session.get_experiment_name(), session.get_trial_name()],
                "place": [session.get_trial_id(), session.get_trial_dir()],
                "ranks": [
                    session.get_world_rank(),
                    session.get_local_rank(),
                    session.get_node_rank(),
                ],
                "sizes": [session.get_world_size(), session.get_local_world_size()],
                "cpus": session.get_trial_resources().head_cpus,
            }
            session.report(
                {"start": start, **facts}, checkpoint=Checkpoint.from_dict({"step": step})
            )
            assert start or step < 2

    config = air.RunConfig(
        "run",
        tmp_path,
        failure_config=FailureConfig(1),
        checkpoint_config=CheckpointConfig(num_to_keep=1),
    )
    (result,) = tune.Tuner(train, run_config=config).fit()
    assert isinstance(result, air.Result)
    last = result.metrics
    assert (last["start"], last[TRAINING_ITERATION], last["cpus"]) == (2, 3, 1)
    assert last["names"] == ["run", f"train_{last['trial_id']}"]
    assert last["place"] == [last["trial_id"], result.path]
    assert (last["ranks"], last["sizes"]) == ([0, 0, 0], [1, 1])
