"""Trainables by name."""

from waypost._driver.registry import register_env, register_trainable

__all__ = ["register_env", "register_trainable"]
