"""A reward function of the original CosimGym's signature, as a custom reward term."""

import inspect
from collections.abc import Callable
from typing import Any

from cosimgym_env.errors import CosimError

#: Before a reference, this marks a function of that signature.
PREFIX = "original:"


def as_term(function: Callable[..., float]) -> Callable[..., float]:
    try:
        inspect.signature(function).bind({}, {}, prev_obs=None)
    except TypeError as error:
        raise CosimError(f"it cannot be called as f(obs, action, prev_obs=None, **kwargs): {error}") from None

    def term(step: Any, obs: dict[str, str], action: list[str]) -> float:
        """`obs` maps the function's keys to topics, and `action` has its key for each action."""
        values = {key: step.values[topic] for key, topic in obs.items()}
        before, step.state["obs"] = step.state.get("obs"), dict(values)
        return function(values, dict(zip(action, step.action.tolist(), strict=True)), prev_obs=before)

    return term
