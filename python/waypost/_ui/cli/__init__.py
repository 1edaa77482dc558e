"""The `waypost` command."""

import gc


def main() -> None:
    gc.disable()  # Imports make many objects and no garbage.
    from waypost._ui.cli.app import app

    gc.freeze()
    gc.enable()
    app(prog_name="waypost")
