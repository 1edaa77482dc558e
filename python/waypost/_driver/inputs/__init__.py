"""Describes the code and the data that trials are given, so that a resume can name what changed.

src/state/changed_inputs.cpp compares two descriptions.
"""
