"""Where trials run."""

from waypost.tune.execution import placement_groups as placement_groups
from waypost.tune.execution import tune_controller as tune_controller
