"""Mirrors a local experiment through the user's Syncer, from the driver's process."""
