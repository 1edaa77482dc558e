"""Searchers, which choose configs."""
