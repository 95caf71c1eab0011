"""The learning rate over a training. Schedules go by the share done, so that a time limit shrinks them whole."""

import math
from collections.abc import Sequence

from ..study import Schedule

DROP = 0.1
PLATEAU_VALIDATIONS = 5


def step_count(settings: Schedule, epoch_size: int) -> int:
    """Of the whole schedule, if an epoch has `epoch_size` images."""
    by_epochs = settings.epochs * math.ceil(epoch_size / settings.batch_size)
    return min(settings.max_steps, by_epochs or settings.max_steps)


def learning_rate(settings: Schedule, share_done: float, step: int = 0, val_scores: Sequence[float] = ()) -> float:
    if settings.decay == "cosine":
        decay = (1 + math.cos(math.pi * share_done)) / 2
    elif settings.decay == "drops":
        decay = DROP ** sum(share_done >= at / (settings.epochs or settings.max_steps) for at in settings.drops)
    else:
        decay = DROP ** _plateau_count(val_scores)
    rise = max((share_done + 1e-3) / (settings.warm_up or 1e-3), step / (settings.warm_up_steps or math.inf))
    return settings.learning_rate * min(1.0, rise) * decay


def _plateau_count(scores: Sequence[float]) -> int:
    count, waited, best = 0, 0, -math.inf
    for score in scores:
        waited, best = 0 if score > best else waited + 1, max(best, score)
        count += waited > 0 and waited % PLATEAU_VALIDATIONS == 0
    return count
