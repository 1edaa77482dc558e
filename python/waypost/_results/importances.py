"""How much each parameter matters to a metric."""

from typing import Any


class Importances(dict[str, float]):
    """Each parameter's share of the effect on a metric, the largest first. The shares sum to 1.

    `errors` has each share's standard error. `explained` is the share of the variance between
    trials that the model behind them predicts in trials that it has not seen.
    """

    def __init__(self, found: dict[str, Any]) -> None:
        super().__init__(found["shares"])
        self.errors: dict[str, float] = found["errors"]
        self.explained: float = found["explained"]
