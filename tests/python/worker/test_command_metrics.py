"""The ways in which an unmodified program's metrics are found."""

import json
import os
from types import SimpleNamespace

import pytest
import yaml

from support.helpers import history
from waypost import UsageError, _core, tune
from waypost._worker import command_files, command_metrics
from waypost._worker.command_files import MetricFiles
from waypost._worker.command_metrics import Steps

KERAS = "\b\b\r\x1b[1m2/2\x1b[0m \x1b[32m━━\x1b[0m 0s 9ms/step - loss: 1.5 - val_loss: 2.5000e-04  "


def steps_in(text, needed=("loss",), pattern=None):
    reports = []
    steps = Steps(list(needed), pattern, reports.append)
    for line in text.split("\n"):
        steps.add_line(line.encode())
    steps.finish()
    return reports or steps.advice()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"1/2 - loss: 9{KERAS}", {"loss": 1.5, "val_loss": 2.5e-4}),
        ("2/2 - 1s - loss: 0.3 - 1s/epoch - 5ms/step", {"loss": 0.3}),
        ("{'eval_loss': '1.2e-05', 'note': 'a', 'epoch': '1'}", {"eval_loss": 1.2e-5, "epoch": 1}),
        ("{'loss': 0.5, 'sizes': [1, 2], 'epoch': 0.25}", {"loss": 0.5, "epoch": 0.25}),
        ("{'optimizer': {'lr': 1, 'loss': 2}}", None),
        ("{'", None),
        ("loss: 0.3", None),
        ("a - loss: 3 of 9 - : 1", None),
    ],
)
def test_the_lines_of_keras_and_transformers(line, expected):
    assert _core.metrics_in_framework_line(line.encode()) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "epoch=1 t=9\nepoch=1 t=8\nloss=3\nacc=1\nepoch=2 t=7\nloss=3\nacc=2",
            [{"epoch": 1, "t": 8, "loss": 3, "acc": 1}, {"epoch": 2, "t": 7, "loss": 3, "acc": 2}],
        ),
        ("lr=1\nloss=2\nlr=1\nloss=3", [{"lr": 1, "loss": 2}, {"lr": 1, "loss": 3}]),
        ("loss=1\nloss=1", [{"loss": 1}, {"loss": 1}]),
        ("done=5 total=9\nloss=1", [{"total": 9, "loss": 1}]),
        ("loss=-7.5e-05\nloss=888.33\nloss=12E2", [{"loss": x} for x in (-7.5e-5, 888.33, 1200)]),
        # The program's own line and the framework's are the same step.
        (
            "2/2 - loss: 1.2\nloss=1.23\n2/2 - loss: 0.1\nloss=0.12",
            [{"loss": 1.23}, {"loss": 0.12}],
        ),
        ("lr=1\n2/2 - loss: 2\n2/2 - loss: 1", [{"lr": 1, "loss": 2}, {"loss": 1}]),
    ],
)
def test_lines_are_joined_into_steps(text, expected):
    assert steps_in(text) == expected


def test_objectives_may_be_on_separate_lines():
    assert steps_in("a=1\nb=2\na=3\nb=4", "ab") == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]


@pytest.fixture
def replay(monkeypatch):
    """Takes lines and pauses in seconds. Gives each report with its time, and the warnings."""
    clock, said = SimpleNamespace(now=0, monotonic=lambda: clock.now), []
    monkeypatch.setattr(command_metrics, "time", clock)
    monkeypatch.setattr(command_metrics.user_warnings, "warn", lambda *words: said.append(words[1]))

    def run(*script):
        reports = []
        steps = Steps(["loss"], None, lambda step: reports.append((clock.now, step)))
        for each in script:
            if isinstance(each, str):
                steps.add_line(each.encode())
            for _ in range(0 if isinstance(each, str) else each):
                clock.now += 1
                steps.flush_if_due()
        steps.finish()
        return reports, said

    return run


@pytest.mark.parametrize(
    ("last", "warnings"), [("test_acc=1", 1), ("t=2", 0), ("t=1 train_runtime=9 train_loss=1", 0)]
)
def test_a_value_after_the_last_step_is_named(last, warnings, replay):
    _, said = replay("t=1", "loss=1", 1, last)
    assert len(said) == warnings and all("'test_acc'" in each for each in said)


@pytest.mark.parametrize(("epoch", "training"), [("", 9), ("epoch={0} ", 1)])
def test_a_slow_validation_stays_with_its_step(epoch, training, replay):
    lines = (training, epoch + "loss={0}", 3, epoch + "acc={0}")
    script = [x.format(i) if isinstance(x, str) else x for i in (1, 2, 3) for x in lines]
    reports, said = replay(*script)
    assert [(step["loss"], step.get("acc")) for _, step in reports] == [(1, None), (2, 2), (3, 3)]
    assert reports[0][0] == training + 1
    assert len(said) == 1 and "'acc' came after its step" in said[0]


@pytest.mark.parametrize(
    "between",
    [(9, "train=1", 3), (1, "train=0", 1, "train=1", 9), (1, "epoch=1 train=1", 9)],
)
def test_training_after_a_first_evaluation_leads_up_to_the_next(between, replay):
    reports, said = replay("epoch=0 loss=0", *between, "epoch=1 loss=1", 9)
    assert reports[1] == (reports[1][0], {"epoch": 1, "train": 1, "loss": 1}) and not said
    assert reports[1][0] == sum(x for x in between if isinstance(x, int)) + 1


def test_a_step_that_lacks_an_awaited_value_is_reported_when_the_next_begins(replay):
    reports, _ = replay("loss=1", 2, "acc=1", 9, "loss=2", 9, "loss=3")
    assert reports[1:] == [(20, {"loss": 2}), (20, {"loss": 3})]


def test_a_pattern_does_not_cut_off_an_exponent():
    steps = steps_in("loss: 9.5e-05\nloss: 2epochs", pattern=r"loss: (?P<loss>[\d.]+)")
    assert steps == [{"loss": 9.5e-05}, {"loss": 2}]


def test_a_pattern_that_backtracks_without_end_is_named(monkeypatch):
    monkeypatch.setattr(command_metrics, "_MATCH_SECONDS", 0.01)
    with pytest.raises(UsageError, match="metrics_pattern took over"):
        steps_in("word " * 50, pattern=r"(\w+ ?)+: (?P<loss>\S+)")


@pytest.mark.parametrize(
    ("metric", "line", "value"),
    [
        ("val_loss", "Epoch 3 | Train Loss: 0.9 | Val Loss: 0.25 | lr 0.1", 0.25),
        ("val/acc", "Validation accuracy:  93.5%, loss: 0.2", 93.5),
        ("loss", "Test set: Average loss: 2.5e-02, Accuracy: 9/10 (90%)", 0.025),
        ("loss", "step 10 loss tensor(0.5, grad_fn=<Mean>)", 0.5),
    ],
)
def test_the_pattern_that_is_advised_reads_the_line(metric, line, value):
    text = f"Using 2 workers\n{line}\nSaved in 3 s"
    advice = steps_in(text, [metric])
    assert line in advice and "workers" not in advice
    pattern = yaml.safe_load(advice.splitlines()[-1])["metrics_pattern"]
    assert steps_in(text, [metric], pattern) == [{metric: value}]


def test_a_pattern_reads_both_streams_and_both_are_logged(fit):
    script = "echo 'Loss: 2, Acc: 50%' >&2; echo loss=7"
    command = tune.command(
        ["sh", "-c", script], metrics_pattern=r"Loss: (?P<loss>\S+) Acc: (?P<acc>\S+)"
    )
    (result,) = fit(command, metric="loss", mode="min")
    assert (history(result, "loss"), result.metrics["acc"]) == ([2], 50)
    with open(os.path.join(result.path, "stderr")) as log:
        assert log.read() == "Loss: 2, Acc: 50%\n"


def test_standard_error_is_no_result_but_is_shown(fit):
    (result,) = fit(tune.command(["sh", "-c", "echo INFO loss=1 >&2"]), metric="loss", mode="min")
    assert "INFO loss=1" in str(result.error) and r"\bloss=(\S+)" in str(result.error)


@pytest.mark.slow
@pytest.mark.parametrize("is_file", [True, False])
def test_a_program_is_stopped_while_it_runs(is_file, fit):
    script = rf"printf 'loss=1\nacc=2\n' {'>$0/log' * is_file}; sleep 600"
    path = "{trial_dir}/log" if is_file else None
    command = tune.command(["sh", "-c", script, "{trial_dir}"], metrics_file=path)
    (result,) = fit(command, metric="loss", mode="min", stop={"training_iteration": 1})
    assert (result.error, result.metrics["acc"]) == (None, 2)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.setattr(command_metrics, "_STEP_SECONDS", 0)

    def start(pattern, needed="loss"):
        reports = []
        files = MetricFiles(
            f"{tmp_path}/{pattern}", str(tmp_path), Steps([needed], None, reports.append)
        )

        def read():
            files._next_read = 0
            files.read()
            return [reports.pop(0) for _ in list(reports)]

        return read

    return start


def test_a_csv_file_that_is_rewritten_with_more_columns(follow, tmp_path):
    read = follow("*.csv")
    (tmp_path / "progress.csv").write_text("loss\n99\n")
    (tmp_path / "m.csv").write_text("step,loss\r\n1,0.5\r\n2,0.")
    assert read() == [{"step": 1, "loss": 0.5}]
    (tmp_path / "m.csv").write_text("acc,step,loss\n,1,0.5\n,2,0.25\n0.9,2,\n")
    assert read() == [{"step": 2, "loss": 0.25, "acc": 0.9}]


def test_a_csv_file_that_is_rewritten_while_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(command_files, "MAX_LINE_BYTES", 16)
    reports = []

    def report(step):
        reports.append(step["loss"])
        (tmp_path / "m.csv").write_text("a,loss\n" + "".join(f"99,{i}\n" for i in range(20)))

    files = MetricFiles(f"{tmp_path}/m.csv", str(tmp_path), Steps([], None, report))
    (tmp_path / "m.csv").write_text("loss,b\n" + "".join(f"{i},77\n" for i in range(15)))
    files.read()
    files.read(is_last=True)
    assert reports == list(range(20))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", '\ufeff\r\nnote;loss\r\n"é\n;9";1.5\r\n\r\n5" disk;2.5;\r\n'),
        ("m.jsonl", '\ufeff{"loss": 1.5}\r\n' + " " * 100 + 'loss=9\n{"loss": 2.5}\n'),
        ("m.json", "".join(json.dumps({"é": "}", "loss": x}, indent=2) for x in (1.5, 2.5))),
    ],
    ids=["csv", "lines", "indented"],
)
def test_a_file_that_arrives_byte_by_byte(name, text, follow, tmp_path, monkeypatch):
    monkeypatch.setattr(command_files, "MAX_LINE_BYTES", 64)
    read, losses = follow(name), []
    with open(tmp_path / name, "wb", buffering=0) as file:
        for byte in text.encode():
            file.write(bytes([byte]))
            losses += [step["loss"] for step in read()]
    assert losses == [1.5, 2.5]


def test_a_row_that_is_wider_than_its_header_is_refused(follow, tmp_path):
    read = follow("m.csv")
    (tmp_path / "m.csv").write_text("step,loss\n1,0,25\n")
    with pytest.raises(UsageError, match=r"Row 1 .* more cells than its header"):
        read()


def test_a_value_in_the_file_s_path_is_no_glob(fit):
    script = 'echo loss=1 >"$0"'
    path = "{trial_dir}/{sizes}.log"
    command = tune.command(["sh", "-c", script, path], metrics_file=path)
    (result,) = fit(command, {"sizes": [8, 4]}, metric="loss", mode="min")
    assert history(result, "loss") == [1]


@pytest.mark.parametrize(
    ("name", "form"),
    [("m.csv", "loss\n%s\n"), ("m.json", '{"loss": %s}\n'), ("m.json", '{\n "loss": %s\n}')],
)
def test_a_file_that_holds_only_the_latest_values(name, form, follow, tmp_path):
    read = follow(name)
    for loss in (2, 0.5):
        (tmp_path / name).write_text(form % loss)
        assert read() == [{"loss": loss}]


def test_an_earlier_attempt_s_file_is_kept_and_not_read(follow, tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"loss": 9}\n')
    read = follow("log*")
    assert read() == [] and (tmp_path / "log.jsonl.earlier-1").read_text() == '{"loss": 9}\n'
    for loss in (2, 1):
        with log.open("a") as file:
            file.write(f'{{"loss": {loss}}}\n')
        assert read() == [{"loss": loss}]


@pytest.mark.slow
def test_tensorboard_files_of_both_generations(follow, tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    read = follow("", "val/loss")
    train, val = EventFileWriter(str(tmp_path)), EventFileWriter(str(tmp_path / "val"))
    for step in (0, 300):
        simple = Summary(value=[Summary.Value(tag="acc", simple_value=step)])
        train.add_event(Event(wall_time=step + 1, step=step, summary=simple))
        val.add_event(Event(wall_time=step + 2, step=step, summary=scalar_pb("loss", 0.25)))
        train.flush(), val.flush()
        assert read() == [{"step": step, "acc": step, "val/loss": 0.25}]
    train.close(), val.close()
    (tmp_path / "x.tfevents").write_bytes(b"\1" + bytes(11) + b"\xff" + bytes(4))
    with pytest.raises(UsageError, match="damaged at byte 0"):
        read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics_pattern": "loss: (.*)"}, "named group"),
        ({"metrics_pattern": {"loss": "(a)(b)"}}, "exactly one"),
        ({"metrics_pattern": "(?P<loss>"}, "not valid"),
        ({"metrics_file": "log.csv"}, "each trial has its own"),
        ({"metrics_file": "{trial_dir}/progress.csv"}, "Waypost writes"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        tune.command(["fit"], **options)


def test_a_missing_file_is_named(fit):
    command = tune.command(["echo", "loss=1"], metrics_file="{trial_dir}/m.csv")
    (result,) = fit(command, metric="loss", mode="min")
    assert f"no metrics file at {result.path}/m.csv" in str(result.error)
