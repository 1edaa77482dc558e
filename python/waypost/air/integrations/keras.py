"""Ray's path to the Keras callback."""

from waypost.tune.integration.keras import TuneReportCheckpointCallback as ReportCheckpointCallback

__all__ = ["ReportCheckpointCallback"]
