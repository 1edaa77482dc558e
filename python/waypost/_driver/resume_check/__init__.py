"""`tune.check_resume`: runs a trainable with and without interruptions, and compares the runs."""

from waypost._driver.resume_check.check import check_resume
from waypost._driver.resume_check.comparison import ResumeReport

__all__ = ["ResumeReport", "check_resume"]
