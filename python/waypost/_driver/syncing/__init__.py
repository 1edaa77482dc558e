"""Mirrors a local experiment through a Syncer of the user's, from the driver."""
