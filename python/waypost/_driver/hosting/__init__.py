"""Runs the parts of a search that the user wrote in Python, in the driver."""
