"""The forms in which values enter and leave a runner.

A number is a float where there is one copy of one instance, else an array of copies by instances.
Strings, complex numbers and vectors are Python objects, alone or in arrays of the same shape.
"""

import traceback
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Port

#: What a link carries in one step. An array holds floats, or objects if its port takes no number.
LinkValue = float | NDArray[Any]
#: What a model gets for one input: a link's value in the type of the port.
InputValue = LinkValue | bool | complex | str

#: What HELICS gives for a value that nobody has published.
PLACEHOLDER = -1e49
#: Marks an output that has no initial value, so that it cannot show the last episode's.
ABSENT = -1.7e308
#: A number below this size is certainly neither of the two.
LARGEST_USABLE = 1e48

_ENGINE = ("cosimgym_env.federation", "cosimgym_env.processes", "cosimgym_env.runners")
_EMPTY: dict[str, Any] = {"string": "", "complex": 0j}


class ModelFault(CosimError):
    """What a model did wrong, in words that need no traceback. The federate adds its name and the time."""


def missing_output(key: str, who: str = "it") -> ModelFault:
    return ModelFault(f"{who} gave no '{key}'; step must return every output")


def not_a_dict(outputs: object) -> ModelFault:
    return ModelFault(f"step must return a dict of outputs, not {type(outputs).__name__}")


def describe(error: BaseException) -> str:
    """The error and, unless it is a `ModelFault`, its traceback from where the model's code begins."""
    if isinstance(error, ModelFault):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") in _ENGINE:
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return f"{type(error).__name__}: {error}\n\n{''.join(lines).rstrip()}"


def as_object_array(port: Port, value: Any) -> NDArray[Any]:
    """A string, a complex number or a vector as an array of one object, which broadcasts like a number."""
    array = np.empty((1, 1), object)
    if port.type == "vector":
        array[0, 0] = np.zeros(port.size or 0) if value is None else np.array(value, float)
    else:
        array[0, 0] = _EMPTY[port.type] if value is None else type(_EMPTY[port.type])(value)
    return array
