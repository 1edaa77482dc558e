import json

from typer.testing import CliRunner

from waypost._ui.cli.app import app


def waypost_says(*arguments, code=0):
    """Runs the command in this process. An exception that would be a traceback is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def printed(*arguments):
    return waypost_says(*arguments).stdout


def as_json(*arguments):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON.")

    return json.loads(printed(*arguments, "--json"), parse_constant=refuse)


def complaint(*arguments, code=2):
    return waypost_says(*arguments, code=code).stderr
