"""Each public argument, flag, key and variable is read by the product, and used by some test."""

import pytest

from surface import exercised, lists

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("exercised")]

# Ray's scripts pass these, and ignoring them changes no result.
HARMLESS = {
    "waypost.get(timeout)": "A value is there from the start, so nothing waits.",
    "waypost.tune.execution.tune_controller.TuneController.pause_trial(should_checkpoint)": (
        "A pause always saves, which loses nothing."
    ),
    "waypost.tune.register_trainable(warn)": "There is no warning to turn off.",
    "waypost.tune.run_experiments(concurrent)": "The results are the same in any order.",
    "waypost.tune.utils.validate_save_restore(num_gpus)": "It runs here, and sees every GPU.",
}


def test_the_product_reads_every_argument():
    unread = set(exercised.arguments_not_read(exercised.uses_in_tests()))
    assert unread - HARMLESS.keys() == set(), "Give each its effect, or have it draw a message."


def test_some_test_passes_every_argument():
    assert list(exercised.arguments_not_passed(exercised.uses_in_tests())) == []


def test_some_test_passes_every_flag():
    flags = exercised.flags_not_passed(exercised.uses_in_tests(), lists.listed("command"))
    assert list(flags) == ["waypost --install-completion"]  # It edits the user's shell files.


def test_some_test_uses_every_variable_and_every_key_of_a_sweep():
    words = {line.split()[-1] for name in ("environment", "sweep") for line in lists.listed(name)}
    words -= {line.split()[-1] for line in lists.listed("protocol")}  # A real program lists these.
    assert exercised.words_not_used(exercised.uses_in_tests(), sorted(words)) == []


def test_only_a_call_of_the_function_itself_counts():
    uses = exercised.Uses(
        ["tune.FailureConfig(3)\nother(fail_fast=True)", "run('gc', '--dry-run')", "'--max-bytes'"]
    )
    missing = [each for each in exercised.arguments_not_passed(uses) if "FailureConfig" in each]
    assert missing == [
        f"waypost.tune.FailureConfig({name})" for name in ("fail_fast", "retry_out_of_gpu_memory")
    ]
    flags = ["waypost gc --dry-run", "waypost gc --max-bytes VALUE", "waypost best --dry-run"]
    assert list(exercised.flags_not_passed(uses, flags)) == flags[1:]
