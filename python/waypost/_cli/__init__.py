"""The `waypost` command."""


def main() -> None:
    from waypost._cli.app import app

    app(prog_name="waypost")
