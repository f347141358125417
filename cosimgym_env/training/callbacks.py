"""The user's callbacks of a training run. Importing this module imports PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require
from cosimgym_env.training.runs import Run

require("stable_baselines3", "train")

from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402


@dataclass(frozen=True)
class TrainingEvaluation:
    """A new row of the learning curve. By then, the run's checkpoints have been saved."""

    run: Run
    #: Env steps so far, over all copies.
    steps: int
    #: The time that training has taken so far.
    seconds: float
    #: The mean return of the episodes since the last evaluation, with exploration. None if none has ended.
    train_return: float | None
    #: The mean return without exploration on the validation days, for the length of one episode.
    eval_return: float


Callback = BaseCallback | Callable[[TrainingEvaluation], bool | None]


class Callbacks:
    """Functions of a `TrainingEvaluation`, and callbacks of Stable-Baselines3."""

    def __init__(self, given: Callback | Sequence[Callback]) -> None:
        listed = list(given) if isinstance(given, Sequence) else [given]
        self.of_sb3 = [each for each in listed if isinstance(each, BaseCallback)]
        self.functions = [each for each in listed if not isinstance(each, BaseCallback)]
        for each in self.functions:
            if isinstance(each, type) or not callable(each):
                raise CosimError(
                    f"{each!r} is no callback. Give a function of one argument, or an object of "
                    "Stable-Baselines3's BaseCallback."
                )

    def __bool__(self) -> bool:
        return bool(self.of_sb3 or self.functions)

    def go_on(self, evaluation: TrainingEvaluation) -> bool:
        """Calls every function. As in Stable-Baselines3, one that returns False stops the training."""
        answers = [function(evaluation) for function in self.functions]
        return all(answer is None or answer for answer in answers)
