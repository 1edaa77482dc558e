"""What runs in the process that calls `Tuner.fit`: it plans a search and runs it."""
