"""Waypost, under Ray's name."""

from waypost._ray_alias import modules as _modules

__version__ = "2.61.0"  # As in the metadata beside this file.

_modules.install()
