"""The `waypost` command and the web page."""
