import shutil

import pandas as pd
import pytest

from waypost import UsageError, tune
from waypost.tune.search import AutoSearch, GPSearch, TPESearch

SPACE = {"model": {"x": tune.uniform(0, 1)}, "kind": tune.choice(["a", "b", "c"])}
ROWS = [
    {"model/x": x / 8, "kind": kind, "loss": abs(x - 6) + (kind != "b")}
    for x in range(9)
    for kind in "abc"
]
BEST = {"model": {"x": 0.75}, "kind": "b"}


@pytest.fixture
def search(fit):
    def run(warm_start, kind=GPSearch, space=SPACE, **options):
        usual = {"metric": "loss", "mode": "min", "num_samples": 2, "max_concurrent_trials": 1}
        searcher = kind(warm_start=warm_start)
        return fit(lambda _: {"loss": 1}, space, search_alg=searcher, **usual | options)

    return run


@pytest.fixture
def earlier(fit):
    """It has another metric, mode and scale, and one more parameter."""
    return fit(
        lambda config: {
            "reward": -500 * (abs(config["model"]["x"] - 0.75) + (config["kind"] != "b"))
        },
        {
            "model": {"x": tune.grid_search([0.0, 0.25, 0.5, 0.75, 1.0])},
            "kind": tune.grid_search(["a", "b"]),
            "gone": tune.uniform(0, 1),
        },
        metric="reward",
        mode="max",
        name="earlier",
        reuse_actors=True,
    )


@pytest.mark.parametrize("kind", [AutoSearch, GPSearch, TPESearch])
def test_each_searcher_begins_with_the_best_of_an_earlier_experiment(search, earlier, kind):
    assert search(earlier, kind).get_dataframe()["config/model/x"][0] == 0.75
    wider = {**SPACE, "new": tune.uniform(0, 4)}
    assert search([earlier.experiment_path], kind, wider)[0].config == {**BEST, "new": 2}


def test_a_table_may_be_rows_a_data_frame_or_a_csv_file(search, tmp_path):
    frame = pd.DataFrame(ROWS).rename(columns={"model/x": "config/model/x"})
    frame.to_csv(tmp_path / "a.CSV", encoding="utf-8-sig", lineterminator="\r\n")
    nested = [{"config": {"model": {"x": r["model/x"]}, "kind": r["kind"]}, **r} for r in ROWS]
    failed = [*ROWS, {"model/x": 0.1, "kind": "a", "loss": None}]
    (tmp_path / "b.csv").write_text(frame.to_csv(sep=";") + ";;;\n  \n")
    for table in (failed, frame, tmp_path / "a.CSV", tmp_path / "b.csv", nested, [ROWS, frame]):
        assert search(table)[0].config == BEST


def test_none_and_tuples_survive_a_table(fit, search, tmp_path):
    options = {"act": ["relu", None], "sizes": [(64,), (128, 32), (8,)]}
    best = {"act": None, "sizes": (128, 32)}
    frame = fit(
        lambda config: {"loss": sum(config[key] != best[key] for key in best)},
        {key: tune.grid_search(values) for key, values in options.items()},
        name="earlier",
    ).get_dataframe()
    frame.to_csv(tmp_path / "earlier.csv")
    space = {key: tune.choice(values) for key, values in options.items()}
    for table in (frame, tmp_path / "earlier.csv"):
        assert search(table, space=space)[0].config == best


def test_optunas_columns_are_read_and_a_misspelt_one_is_named(search, caplog):
    rows = [
        {"value": row["loss"], "params_model.x": row["model/x"], "params_kind": row["kind"]}
        for row in ROWS
    ]
    assert search(rows)[0].config == BEST
    search([{"model/x": 0.5, "kinds": "a", "loss": 1}])
    assert "has no column 'kind'. Did you mean 'kinds'?" in caplog.text


def test_a_resume_needs_the_earlier_experiment_no_more(search, earlier, caplog):
    path = earlier.experiment_path
    whole = search(path, num_samples=8, seed=0, name="whole")
    search(path, seed=0, resume=True)
    shutil.rmtree(path)
    resumed = search(path, num_samples=8, seed=0, resume=True)
    assert [each.config for each in resumed] == [each.config for each in whole]
    assert "warm_start" not in caplog.text
    search(ROWS, num_samples=8, seed=0, resume=True)
    assert "keeps the warm_start that it began with" in caplog.text


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ([{"other": 1, "loss": 1}], "has none of this search's parameters"),
        ([{"kind": "a", "loss": float("nan")}], "has no trial with a finite result"),
    ],
)
def test_a_source_that_teaches_nothing_is_left_out_with_a_warning(search, caplog, table, problem):
    assert search(table).num_terminated == 2
    assert problem in caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere", "nowhere"),
        ("nowhere.csv", "cannot read"),
        (7, "warm_start takes an experiment's path"),
        ([{"kind": "a", "los": 1}], "needs a column 'loss'. Did you mean 'los'"),
        ([{"kind": "a", "loss": "low"}], "has 'low' for 'loss'"),
        ([{"model/x": "0,5", "loss": 1}], "has '0,5' for 'model/x'"),
        ([ROWS] * 33, "32 searches at most"),
    ],
)
def test_a_bad_source_is_named_before_anything_is_stored(search, tmp_path, source, message):
    with pytest.raises(UsageError, match=message):
        search(source)
    assert not (tmp_path / "run").exists()


def test_outside_a_tuner_a_warm_start_is_refused():
    with pytest.raises(UsageError, match="use add_evaluated_point"):
        GPSearch(SPACE, "loss", "min", warm_start=ROWS).suggest("a")
