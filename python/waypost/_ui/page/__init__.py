"""An experiment as a web page: one file, or served live."""

from waypost._ui.page.report import write_chart, write_report
from waypost._ui.page.server import serve

__all__ = ["serve", "write_chart", "write_report"]
