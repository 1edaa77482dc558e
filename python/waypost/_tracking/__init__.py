"""Saves and restores what a trial tracks, and notices what it should have tracked."""
