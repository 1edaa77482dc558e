"""What observes a search: callbacks, loggers and progress reporters."""
