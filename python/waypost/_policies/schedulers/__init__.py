"""Schedulers, which decide which trials go on."""
