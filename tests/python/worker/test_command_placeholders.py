"""A command's placeholders and the space's parameters must match."""

import pytest

from waypost import tune
from waypost.tune.search import Searcher

LR = {"lr": tune.uniform(0, 1)}
OPTIMIZER = {"opt": tune.choice([{"name": "adam"}, {"name": "sgd", "momentum": 0.9}])}


@pytest.fixture
def warnings_for(caplog, tmp_path):
    def plan(arguments, space, resources=None):
        caplog.clear()
        command = tune.command(arguments, cwd=tmp_path)
        tune.Tuner(tune.with_resources(command, resources or {"cpu": 1}), param_space=space)
        return caplog.messages

    return plan


@pytest.mark.parametrize(
    ("wrong", "space", "words", "right"),
    [
        (
            ["--lr={learning_rate}"],
            LR,
            ["{learning_rate} names nothing", "Add {lr}"],
            ["--lr={lr}"],
        ),
        (["cat $WAYPOST_TRIAL_DIR/params.json"], LR, ["only after its program"], ["{lr}"]),
        ([], LR, ["never receives 'lr'"], ["{lr}"]),
        (["{lr:.3f}"], LR, ["Did you mean 'lr'?", "Add {lr}"], ["{lr}"]),
        (["x-{ LR }-{lr}"], LR, ["Did you mean 'lr'?"], ["x-{lr}-{lr}"]),
        (["{lr}"], {"a": LR}, ["Did you mean 'a/lr'?", "Add {a/lr}"], ["{a.lr}"]),
        (["{--lrr}"], LR, ["Did you mean 'lr'?", "Add {lr}"], ["{--lr}"]),
        (["./fit {args}"], LR, ["argument of its own", "Add {lr}"], ["{args}"]),
        (["{*lr}", "{trialdir}"], LR, ["mean 'trial_dir'?"], ["{hydra_args}", "{trial_dir}"]),
        (["${lr}"], LR, ["Write {lr}"], ["{lr}"]),
        (["{lr}", "{epoch}"], {**LR, "epochs": 3}, ["mean 'epochs'?"], ["{lr}", "{epochs}"]),
        (["./fit {lr} --size {size}; true"], LR, ["{size} names nothing"], ["./fit {lr}; true"]),
        (["{opt/name}", "{opt/momentum}"], OPTIMIZER, ["Some configs have no"], ["{opt}"]),
    ],
)
def test_a_mismatch_is_named_and_the_advice_ends_it(wrong, space, words, right, warnings_for):
    messages = warnings_for(["fit", *wrong], space)
    assert len(messages) == len(words) and all(map(str.__contains__, messages, words)), messages
    assert warnings_for(["fit", *right], space) == []


@pytest.mark.parametrize(
    "text",
    [
        'echo "${HOME}/${out:-x}" --dir ${OUT}',
        "{print}",
        "awk '{ print $1 }' | awk '{next}' | sed 's/a{2}//' | xargs -I {} cp {a,b}",
        '{"lr": {lr}, "model": {"depth": 2}}',
        "--name=model-{epoch}.pt",
        "loss = 1; print(f'--loss={loss}')",
        "curl -w %{time_total}",
    ],
)
def test_other_braces_draw_no_warning(text, warnings_for):
    assert warnings_for(["fit", "{lr}", text], {**LR, "unused_constant": 1}) == []


def test_a_parameter_may_reach_the_program_in_another_way(warnings_for, tmp_path):
    (tmp_path / "ready.sh").write_text("""echo '{"op": "ready", "protocol": 1}' >&3""")
    for arguments in (["sh", "ready.sh"], ["sh", "-c", "sh ready.sh"], ["env", "LR={lr}", "fit"]):
        assert warnings_for(arguments, LR) == []
    space = {
        **LR,
        "scaled": tune.sample_from(lambda config: {"lr": config["lr"] * 2}),
        "cores": tune.choice([1, 2]),
        "repeat": tune.grid_search([1, 2]),
    }
    assert warnings_for(["fit", "{scaled/lr}"], space, lambda c: {"cpu": c["cores"]}) == []


@pytest.mark.parametrize(
    ("declared", "argument", "count"),
    [
        ('"--amp", action=argparse.BooleanOptionalAction, default=True', "{args}", 1),
        ('"--amp/--no-amp", default=True', "{--amp}", 1),
        ('"--amp", action=argparse.BooleanOptionalAction, default=True', "{--[no-]amp}", 0),
        ('"--amp", type=to_bool, default=True', "--amp={amp}", 0),
        ('"--amp", action="store_true"); add("--other", default=True', "{args}", 0),
        ('"--amp", default=True, action="store_false"', "{args}", 0),
    ],
)
def test_a_false_that_leaves_an_option_on(declared, argument, count, warnings_for, tmp_path):
    (tmp_path / "fit.py").write_text(f"add({declared})")
    arguments = list(dict.fromkeys(["python", "fit.py", argument, "{args}"]))
    for values in (tune.choice, tune.grid_search):
        messages = warnings_for(arguments, {"amp": values([True, False])})
        assert len(messages) == count and all("{--[no-]amp}" in each for each in messages)
    assert warnings_for(arguments, {"amp": True}) == []


class Suggests(Searcher):
    def suggest(self, trial_id):
        return {"rate": 0.5}


@pytest.mark.slow
def test_the_names_that_a_searcher_adds_are_checked_by_the_first_trial(fit, capfd):
    options = {"search_alg": Suggests(), "num_samples": 2, "verbose": 0}
    fit(tune.command(["echo", "loss=1", "{rat}"]), {"unused": 1}, **options)
    said = capfd.readouterr().err
    assert (said.count("mean 'rate'?"), said.count("never receives")) == (1, 1)
    results = fit(tune.command(["echo", "loss={rate}"]), {"unused": 1}, **options, name="right")
    assert results[0].metrics["loss"] == 0.5 and "WAYPOST_SILENCE" not in capfd.readouterr().err
