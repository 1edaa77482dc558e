"""The toy trainable that Ray's examples import."""

import math
import time
from typing import Any

from waypost.tune.trainable import Trainable

__all__ = ["MyTrainableClass"]


class MyTrainableClass(Trainable):
    """Its "episode_reward_mean" nears the config's "height", more slowly for a larger "width".

    Each step waits for "sleep" seconds.
    """

    _steps = 0

    def step(self) -> dict[str, Any]:
        time.sleep(self.config.get("sleep", 0))
        self._steps += 1
        height, width = (self.config.get(key, 1) for key in ("height", "width"))
        return {"episode_reward_mean": height * math.tanh(self._steps / width)}

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_checkpoint(self, checkpoint: Any) -> None:
        self._steps = checkpoint["steps"]
