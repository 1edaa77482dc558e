import http.client
import json
import os
import re
import shutil
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.helpers import output_of, wait_for
from support.page_helpers import Page, start_chromium
from waypost._buckets import stored_path
from waypost._ui.page import report, serve, write_report
from waypost._util.errors import StorageError, UsageError

SERVER = """
    import contextlib, sys
    from waypost._ui.page import serve
    with contextlib.suppress(KeyboardInterrupt):
        serve(sys.argv[1], 0, lambda url: print(url, flush=True))
"""


@pytest.fixture
def served(script):
    def start(path):
        process = script(SERVER)(path)
        url = process.stdout.readline().strip()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", url)
        return process, url

    return start


def ask(url, route, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, route, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def talk(config):
    print("hello from the trial")
    return {"score": 1}


def texts_in_report(experiment, output):
    write_report(str(experiment), str(output))
    return json.loads(re.search('id="about">(.*?)</script>', output.read_text())[1])["texts"]


def test_the_page_follows_a_live_search_and_says_when_the_server_is_gone(script, served, tmp_path):
    with start_chromium() as browser:
        search = script("""
            import os, time
            gate = os.path.abspath("go")
            def train(config):
                tune.report({"score": 1})
                print("waiting", flush=True)
                while not os.path.exists(gate):
                    time.sleep(0.01)
                print("went on", flush=True)
                tune.report({"score": 2})
            tune.Tuner(train, run_config=tune.RunConfig(name="run", storage_path=".")).fit()
        """)()
        wait_for(lambda: list(tmp_path.glob("run/trials/*/stdout")))
        server, url = served(tmp_path / "run")
        page = Page(browser)
        page.open(url)
        wait_for(lambda: [row.get("score") for row in page.rows()] == ["1"])
        assert (page.text("#state"), page.column("status")) == ("live", ["running"])
        page.find("#trials").send_keys("\ue015")  # The down arrow: an update may replace a row.
        wait_for(lambda: "waiting" in page.text("#detail-texts"))

        (tmp_path / "go").touch()
        output_of(search)
        wait_for(lambda: page.text("#state") == "not running")
        assert (page.column("score"), page.column("status")) == (["2"], ["finished"])
        wait_for(lambda: "went on" in page.text("#detail-texts"))
        assert page.complaints() == []

        server.send_signal(signal.SIGINT)
        assert output_of(server) == ""
        wait_for(lambda: "does not answer" in page.text("#problem"))


def test_the_server_only_reads_and_only_for_its_own_host(fit, served):
    path = Path(fit(talk).experiment_path)

    def listing():
        return {each: each.stat().st_mtime_ns for each in path.rglob("*")}

    before = listing()
    _, url = served(path)
    for route in ("/", "/data", "/texts/0"):
        assert ask(url, route)[0] == ask(url, route, Host="localhost:9")[0] == 200
        for host in ("site.invalid", "127.0.0.1.site.invalid", "localhost@site.invalid", ""):
            assert ask(url, route, Host=host)[0] == 403
        assert {ask(url, route, method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
    for route in ("/experiment.json", "/../run/experiment.json", "/texts/1", "/texts/-1"):
        assert ask(url, route)[0] == 404
    assert "hello from the trial" in ask(url, "/texts/0")[1]
    assert listing() == before

    shutil.rmtree(path)
    wait_for(lambda: ask(url, "/data")[0] == 503)
    assert "There is no experiment" in ask(url, "/data")[1]


@pytest.mark.parametrize("way", ["file", "directory", "absolute", "relative", "pipe"])
def test_no_log_is_read_from_outside_the_experiment(way, fit, served, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "stdout").write_text("private")
    name = {"absolute": str(outside / "stdout"), "relative": "../../../outside/stdout"}.get(way)
    trial = Path(fit(talk, log_to_file=name or False)[0].path)
    if way == "directory":
        shutil.rmtree(trial)
        trial.symlink_to(outside)
    elif way == "file":
        (trial / "stdout").unlink()
        (trial / "stdout").symlink_to(outside / "stdout")
    elif way == "pipe":
        (trial / "stdout").unlink()
        os.mkfifo(trial / "stdout")
    (texts,) = texts_in_report(tmp_path / "run", tmp_path / "report.html")
    assert json.loads(ask(served(tmp_path / "run")[1], "/texts/0")[1]) == texts
    assert {each["text"] for each in texts} == {""}
    assert ("not a regular file" if way == "pipe" else "not shown") in texts[0]["note"]


def test_a_report_over_its_budget_keeps_the_logs_of_failed_trials(fit, tmp_path, monkeypatch):
    def train(config):
        print("some output")
        assert config["x"] != 2

    fit(train, {"x": {"grid_search": [0, 1, 2]}})
    monkeypatch.setattr(report, "_TEXT_BUDGET", 1)
    *left_out, failed = texts_in_report(tmp_path / "run", tmp_path / "report.html")
    assert left_out == [None, None]
    assert [each["name"] for each in failed] == ["Error", "stdout"]


def test_a_report_fetches_the_logs_of_a_remote_experiment(fit, tmp_path, monkeypatch):
    fsspec = pytest.importorskip("fsspec")
    filesystem = fsspec.filesystem("dir", path=str(tmp_path), fs=fsspec.filesystem("file"))
    fit(talk, storage_path=tmp_path / "bucket")
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    path = stored_path("bucket/run", filesystem)
    assert path.startswith(str(tmp_path / "cache"))
    ((log,),) = texts_in_report(path, tmp_path / "report.html")
    assert log["text"] == "hello from the trial\n"


def test_bad_arguments_are_explained(fit, tmp_path):
    path = fit(talk).experiment_path
    with pytest.raises(UsageError, match="no experiment"):
        write_report(str(tmp_path), str(tmp_path / "report.html"))
    assert not (tmp_path / "report.html").exists()
    for output in (tmp_path, tmp_path / "absent" / "report.html"):
        with pytest.raises(StorageError, match="Cannot write the report"):
            write_report(path, str(output))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port, message in ((taken.getsockname()[1], "Choose another"), (70000, "from 0 to")):
            with pytest.raises(UsageError, match=message):
                serve(path, port, pytest.fail)
