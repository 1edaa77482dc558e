import os
import signal
import threading
from fractions import Fraction
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from cases import Pauses, cloned_cases, paused_and_moved_cases, run_python, search_cases
from interrupted import history
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import waypost
from waypost import UsageError, tune
from waypost.tune.integration.pytorch_lightning import (
    TuneReportCheckpointCallback,
    WaypostCheckpointIO,
)

REPORTS = 4
BUILT = {"lr": 0.02, "decay": 0.01}
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}

search = partial(search_cases, BUILT)
paused_and_moved = partial(paused_and_moved_cases, BUILT)


pytestmark = pytest.mark.usefixtures("two_cpus")


class Regression:
    def __init__(self, lr=0.02, decay=0.01, case=""):
        super().__init__()
        self.lr, self.decay, self.case = lr, decay, case
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))

    def loss(self, batch):
        return (self.net(batch) - batch[:, :1]).square().mean()

    def training_step(self, batch):
        self.used = dict(self.trainer.optimizers[0].param_groups[0])
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))
        self.log("epochs", self.current_epoch + 1.0)
        if not self.trainer.sanity_checking and hasattr(self, "used"):
            self.log_dict({"rate": self.used["lr"], "decay": self.used["weight_decay"]})

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.decay)
        if self.case == "constant":
            return optimizer
        if self.case == "plateau":  # The metric only ever gets worse.
            plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.5)
            return [optimizer], [{"scheduler": plateau, "monitor": "epochs"}]
        return [optimizer], [lr_scheduler.MultiStepLR(optimizer, [1, 2, 3], 0.5)]


class Model(Regression, pl.LightningModule):
    pass


class ModelOfOtherPackage(Regression, pytorch_lightning.LightningModule):
    pass


def loaders(**options):
    data = torch.randn(24, 3, generator=torch.Generator().manual_seed(1))
    return DataLoader(data, 6, shuffle=True, **options), DataLoader(data, 24)


def train(config):
    case = config["case"]
    torch.set_num_threads(1)  # Sums come out the same inside a trial and outside.
    torch.manual_seed(0)
    package, kind = (pytorch_lightning, ModelOfOtherPackage) if case == "other" else (pl, Model)
    reporting = {
        "epoch_end": {"on": "train_epoch_end"},
        "misnamed": {"metrics": {"loss": "val_los"}},
        "renamed": {"metrics": {"loss": "val_loss"}, "save_checkpoints": False},
        "batches": {"on": "train_batch_end", "metrics": "val_loss"},
    }
    callbacks = [TuneReportCheckpointCallback(**reporting.get(case, {}))]
    options = {
        "max_steps": {"max_epochs": None, "max_steps": 4 * REPORTS},
        "reload": {"reload_dataloaders_every_n_epochs": 1},
        "plugin": {"plugins": [WaypostCheckpointIO()]},
        "mid_epoch": {"max_epochs": 1, "val_check_interval": 1},
        "unvalidated": {"limit_val_batches": 0},
        "two_fits": {"max_epochs": 1},
        "ranks": {"strategy": "ddp", "devices": 2, "accelerator": "cpu"},
    }.get(case.removesuffix("_unbroken"), {})
    if case == "early_stop":
        callbacks.append(pl.callbacks.EarlyStopping("epochs", patience=REPORTS - 1))
        options = {"max_epochs": 9}
    if case == "sigterm":
        callbacks.append(pl.callbacks.LambdaCallback(on_train_epoch_start=check_sigterm_is_ours))
    options = {"max_epochs": REPORTS, "enable_checkpointing": False, **QUIET, **options}
    model = kind(**config)
    data = loaders(num_workers=int(case == "workers"))
    package.Trainer(callbacks=callbacks, **options).fit(model, *data)
    if case == "two_fits":
        pl.Trainer(callbacks=callbacks, **{**options, "max_epochs": REPORTS - 1}).fit(model, *data)
    if not tune.get_context().get_trial_id():
        return model
    return None


def check_sigterm_is_ours(trainer, model):
    assert "lightning" not in type(signal.getsignal(signal.SIGTERM)).__module__


def weights_of(result):
    return torch.load(Path(result.checkpoint.path, "checkpoint"), weights_only=True)["state_dict"]


def assert_same(weights, expected, case=None):
    assert weights.keys() == expected.keys()
    assert all(torch.equal(weights[name], expected[name]) for name in expected), case


@pytest.mark.slow(seconds=19)
@pytest.mark.timeout(600)
def test_a_paused_and_moved_trial_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    cases = "plain other plateau epoch_end max_steps reload workers plugin early_stop two_fits"
    results = paused_and_moved(train, [*cases.split(), "mid_epoch"], tmp_path)
    for result in results:
        case = result.config["case"]
        assert history(result, "training_iteration") == [1, 2, 3, 4], case
        assert history(result, "iterations_since_restore")[2] == 1, case
        if case != "mid_epoch":  # Lightning does not save a loader's place.
            assert_same(weights_of(result), train(result.config).state_dict(), case)


@pytest.mark.slow(seconds=8)
def test_two_ranks_resume_exactly(tmp_path):
    def train_apart(config):
        seed = torch.manual_seed
        torch.manual_seed = lambda _: seed(tune.get_context().get_world_rank())
        train(config)

    trainable = tune.with_workers(train_apart, 2)
    unbroken, paused = search(trainable, ["ranks_unbroken", "ranks"], tmp_path, Pauses())
    assert history(unbroken, "iterations_since_restore") == [1, 2, 3, 4]
    assert history(paused, "iterations_since_restore") == [1] * REPORTS
    assert_same(weights_of(paused), weights_of(unbroken))


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    changes = {case: {"lr": 0.06, "decay": 0.5} for case in ("constant", "plain", "plateau")}
    changes["early_stop"] = {"lr": 0.06}
    return cloned_cases(BUILT, train, changes, tmp_path_factory.mktemp("cloned"))


@pytest.mark.slow(seconds=12)
@pytest.mark.xdist_group("lightning clones")
def test_a_clone_trains_with_its_own_settings_from_its_donors_place_in_the_schedule(cloned):
    for case in ("constant", "plain", "plateau"):
        donor, clone = cloned[case]
        assert clone.metrics["iterations_since_restore"] == 2
        assert history(clone, "rate")[-2:] == pytest.approx(
            [3 * rate for rate in history(donor, "rate")[-2:]]
        )
        assert history(clone, "decay")[-2:] == [0.5, 0.5]


@pytest.mark.xdist_group("lightning clones")
def test_a_clone_of_a_trial_that_stopped_early_trains(cloned):
    _, clone = cloned["early_stop"]
    assert clone.metrics["epochs"] == REPORTS + 1


def test_a_trial_does_not_take_the_search_s_slurm_job_for_its_own(tmp_path, monkeypatch):
    def names_environment(config):
        trainer = pl.Trainer(strategy="ddp", devices=1, **QUIET)
        return {"kind": type(trainer.strategy.cluster_environment).__name__}

    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_JOB_NAME", "search")
    analysis = tune.run(names_environment, storage_path=tmp_path)
    assert analysis.trials[0].last_result["kind"] != "SLURMEnvironment"


def test_a_fit_inside_a_steps_loop_is_refused(tmp_path):
    def folds(config):
        for _ in tune.steps(2):
            train(config)

    saving, reporting = search(folds, ["plain", "renamed"], tmp_path, Pauses())
    assert "Use range in place of tune.steps" in str(saving.error)
    assert len(history(reporting, "loss")) == 2 * REPORTS


@pytest.mark.slow(seconds=7)
def test_what_is_reported_and_what_is_refused(tmp_path):
    cases = ["misnamed", "unvalidated", "renamed", "batches", "sigterm"]
    misnamed, unvalidated, renamed, batches, sigterm = search(train, cases, tmp_path)
    assert "no metric 'val_los' among those logged. Did you mean 'val_loss'?" in str(misnamed.error)
    assert "on='train_epoch_end'" in str(unvalidated.error)
    assert len(history(renamed, "loss")) == REPORTS
    assert renamed.checkpoint is None and "val_loss" not in renamed.metrics
    assert len(history(batches, "val_loss")) == 13  # From the first validation on.
    assert sigterm.error is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": "validaton_end"}, "Did you mean 'validation_end'"),
        ({"on": "save_checkpoint"}, "not a hook to report from"),
        ({"on": []}, "not a hook to report from"),
        ({"metrics": 3}, "metrics must be a name"),
        ({"filename": "../x"}, "no directory"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(UsageError, match=message):
        TuneReportCheckpointCallback(**arguments)


def fit_with_plugin(directory, epochs, package=pl, ckpt_path=None, **saving):
    torch.manual_seed(0)
    saver = package.callbacks.ModelCheckpoint(directory, "{epoch}", **saving)
    trainer = package.Trainer(
        max_epochs=epochs, callbacks=[saver], plugins=[WaypostCheckpointIO()], **QUIET
    )
    model = Model() if package is pl else ModelOfOtherPackage()
    trainer.fit(model, *loaders(), ckpt_path=ckpt_path)
    return trainer, model


@pytest.mark.parametrize(("package", "save_last"), [(pl, True), (pytorch_lightning, "link")])
def test_the_plugin_keeps_the_best_and_the_last_and_resumes(tmp_path, package, save_last):
    saving = {"monitor": "epochs", "mode": "max", "save_top_k": 2, "save_last": save_last}
    _, model = fit_with_plugin(tmp_path, 4, package, **saving)
    assert sorted(os.listdir(tmp_path)) == ["epoch=2.ckpt", "epoch=3.ckpt", "last.ckpt"]
    assert len(list(tmp_path.glob("last.ckpt/checkpoint_*"))) == 1
    last = waypost.CheckpointManager(tmp_path / "last.ckpt").latest().to_dict()
    assert_same(last["state_dict"], model.state_dict())

    trainer, model = fit_with_plugin(tmp_path, 6, package, "last", **saving)
    assert model.used["lr"] == 0.02 / 8 and trainer.ckpt_path == str(tmp_path / "last.ckpt")
    assert sorted(os.listdir(tmp_path)) == ["epoch=4.ckpt", "epoch=5.ckpt", "last.ckpt"]
    (scores,) = trainer.validate(type(model)(), loaders()[1], ckpt_path="best", verbose=False)
    assert scores["val_loss"] == pytest.approx(model.eval().loss(loaders()[1].dataset).item())


def test_a_save_returns_before_its_write_and_a_removal_waits_for_it(tmp_path, monkeypatch):
    plugin, weights = WaypostCheckpointIO(), torch.ones(4)
    plugin.save_checkpoint({"w": weights}, tmp_path / "old")
    plugin.teardown()
    may_finish, close = threading.Event(), waypost.CheckpointManager.close
    monkeypatch.setattr(
        waypost.CheckpointManager, "close", lambda self: (may_finish.wait(), close(self))
    )
    try:
        plugin.save_checkpoint({"w": weights}, tmp_path / "new")
        weights += 1
        plugin.remove_checkpoint(tmp_path / "old")
        assert (tmp_path / "old").exists()
    finally:
        may_finish.set()
    assert plugin.load_checkpoint(tmp_path / "new")["w"].tolist() == [1] * 4
    assert os.listdir(tmp_path) == ["new"]


def test_a_failed_write_is_raised_and_costs_no_older_checkpoint(tmp_path, monkeypatch):
    def fail(self):
        raise waypost.StorageError("The disk failed.")

    plugin = WaypostCheckpointIO()
    plugin.save_checkpoint({"step": 1}, tmp_path / "old")
    plugin.teardown()
    monkeypatch.setattr(waypost.CheckpointManager, "close", fail)
    plugin.save_checkpoint({"step": 2}, tmp_path / "new")
    plugin.remove_checkpoint(tmp_path / "old")
    with pytest.raises(waypost.StorageError):
        plugin.teardown()
    assert plugin.load_checkpoint(tmp_path / "old") == {"step": 1}


def test_the_plugin_and_ordinary_files(tmp_path):
    plugin, path = WaypostCheckpointIO(), tmp_path / "a.ckpt"
    _, model = fit_with_plugin(tmp_path / "saved", 1)
    torch.save(plugin.load_checkpoint(tmp_path / "saved" / "epoch=0.ckpt"), path)
    assert_same(Model.load_from_checkpoint(path).state_dict(), model.state_dict())
    assert plugin.load_checkpoint(path)["global_step"] == 4
    plugin.save_checkpoint({"step": 1}, path)
    assert plugin.load_checkpoint(path) == {"step": 1}
    assert sorted(os.listdir(tmp_path)) == ["a.ckpt", "saved"]


def test_what_the_plugin_refuses(tmp_path):
    plugin = WaypostCheckpointIO()
    with pytest.raises(UsageError, match="local dirpath"):
        plugin.save_checkpoint({}, "memory://a.ckpt")
    with pytest.raises(UsageError, match="storage_options"):
        plugin.save_checkpoint({}, tmp_path / "a", storage_options={})
    with pytest.raises(FileNotFoundError, match="no sound checkpoint"):
        plugin.load_checkpoint(tmp_path)
    plugin.save_checkpoint({"object": Fraction(1, 3)}, tmp_path / "a")
    plugin.save_checkpoint({"w": torch.ones(1)}, tmp_path / "b")
    with pytest.raises(UsageError, match="weights_only=False"):
        plugin.load_checkpoint(tmp_path / "a", weights_only=True)
    assert plugin.load_checkpoint(tmp_path / "b", weights_only=True)["w"] == 1


def test_a_missing_framework_names_the_extra():
    hide = "import sys; sys.modules.update(lightning=None, pytorch_lightning=None, torch=None)"
    output = run_python("-c", f"{hide}; import waypost.tune.integration.pytorch_lightning")
    assert "pip install 'waypost[lightning]'" in output


@pytest.mark.slow(seconds=14)
def test_the_example(tmp_path):
    output = run_python(Path(__file__).parents[2] / "examples" / "with_lightning.py", tmp_path)
    assert "4 finished" in output and "Its accuracy is" in output, output
