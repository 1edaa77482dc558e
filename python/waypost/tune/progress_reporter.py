"""Progress tables with the columns that the user chooses."""

from waypost._callbacks.reporters import CLIReporter, JupyterNotebookReporter, ProgressReporter

__all__ = ["CLIReporter", "JupyterNotebookReporter", "ProgressReporter"]
