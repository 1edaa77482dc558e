"""Runs the parts of a search that are written in Python: callbacks and hosted policies."""
