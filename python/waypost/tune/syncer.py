"""Where an experiment is uploaded, when, and by what."""

from waypost._driver.syncing.syncer import SyncConfig, Syncer

__all__ = ["SyncConfig", "Syncer"]
