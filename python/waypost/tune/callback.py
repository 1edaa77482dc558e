"""Code of the user's that follows a search from the driver."""

from waypost._callbacks.callback import Callback

__all__ = ["Callback"]
