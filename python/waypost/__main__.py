"""`python -m waypost`, the same as the `waypost` command."""

from waypost._ui.cli import main

if __name__ == "__main__":
    main()
