import threading

import pytest

from support.helpers import wait_for
from waypost import _core
from waypost._checkpoint import contents


def test_the_wait_for_a_resumed_checkpoint_is_named_and_ends_at_a_later_one(
    tmp_path, caplog, monkeypatch
):
    def commit(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / _core.MANIFEST_NAME).touch()

    monkeypatch.setattr(contents, "_QUIET_SECONDS", 0)
    commit("checkpoint_000001")
    resumed = contents.Resumed(str(tmp_path / "checkpoint_000002"), None, written=False)
    waiting = threading.Thread(target=lambda: resumed.path, daemon=True)
    waiting.start()
    wait_for(lambda: "Waiting for the checkpoint" in caplog.text)
    commit("checkpoint_000003")
    wait_for(lambda: not waiting.is_alive())


@pytest.mark.slow
@pytest.mark.parametrize("reuse", [False, True])
def test_the_notice_of_a_new_interpreter_advises_reuse_only_if_it_is_off(fit, capsys, reuse):
    class StartsAThread:
        def __reduce__(self):
            return eval, (
                "__import__('_thread').start_new_thread(__import__('time').sleep, (999,))",
            )

    poison = StartsAThread()
    fit(lambda config: {"x": bool(poison)}, reuse_actors=reuse, verbose=0)
    notice = capsys.readouterr().err
    assert "starts a new interpreter" in notice
    assert ("reuse_actors=True" in notice) != reuse
