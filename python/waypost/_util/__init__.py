"""Helpers that any layer may use: errors, argument checks, paths, logging and metrics."""
