"""A `BaseModel` subclass of a checkout as a `Model`."""

import copy
import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.importers.cosimgym.checkout.catalog import Catalog, CatalogEntry
from cosimgym_env.importers.cosimgym.checkout.code import CheckoutCode, GlobalRandomState
from cosimgym_env.model_api import Clock, Episode, Model, Port, Setting, Values
from cosimgym_env.model_api.base import ValueType
from cosimgym_env.user_code import users_code

logger = logging.getLogger("cosimgym_env.checkout")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.ERROR)  # BaseModel warns of every default that it uses, in every episode


@dataclass(frozen=True)
class Connection:
    """What a nested file says about one subscription or publication."""

    key: str
    type: ValueType = "double"
    units: str | None = None


@dataclass(kw_only=True)
class CheckoutModel(Model):
    """The model `model_name` of a checkout's catalog.yaml. Each episode gets a new object of its class.

    The other fields are what the class expects to find in its configuration, as in a nested file.
    """

    catalog: Path
    model_name: str
    federate: str = "model"
    subscribes: list[Connection] = field(default_factory=list)
    publishes: list[Connection] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    user_defined: dict[str, Any] = field(default_factory=dict)

    def prepare(self, setting: Setting) -> None:
        try:
            entry = Catalog(self.catalog).entry(self.model_name)
            with users_code(f"loading '{self.model_name}' from the checkout"):
                self._code = CheckoutCode(entry.sources)
                self._class, self._metadata = self._code.model_class(entry), self._code.metadata(entry)
        except CosimError as error:
            raise ParameterError("model_name", str(error)) from error
        self._setting = setting
        self.inputs = {each.key: _port(entry, "inputs", each) for each in self.subscribes}
        self.outputs = {each.key: _port(entry, "outputs", each) for each in self.publishes}

    def reset(self, episode: Episode) -> Values:
        self._random = GlobalRandomState(int(episode.rng.integers(2**32)))
        name, config = f"{self.federate}.{episode.instance}", self._config(episode)
        with self._code.in_top_folder(), self._random.in_use():
            self._object = self._class(name, copy.deepcopy(self._metadata), config, logger)
            if steps := self._steps_before(episode.timestamp):
                self._object.reset(mode="rolling", ts=steps)
        self._published: Values = {}
        return self._publish(self._object.state.outputs | self._object.init_state.outputs)

    def step(self, inputs: Values, clock: Clock) -> Values:
        inputs = {
            key: each.tolist() if isinstance(each, np.ndarray) else each for key, each in inputs.items()
        }
        with self._random.in_use():
            outputs = self._object._step(self._steps_before(clock.timestamp) + 1, inputs)
        published = self._publish(outputs)
        if missing := self.outputs.keys() - published.keys():
            raise CosimError(
                f"'{self.model_name}' gives no value for {', '.join(sorted(missing))}. "
                "Set it in self.state.outputs, or remove it from `publishes`."
            )
        return published

    def _publish(self, outputs: Values) -> Values:
        """An output of None keeps its last value, as the original does not publish it."""
        self._published |= {key: outputs[key] for key in self.outputs if outputs.get(key) is not None}
        return dict(self._published)

    def _steps_before(self, timestamp: float) -> int:
        seconds = timestamp - self._setting.span[0] + 5e-7  # half a microsecond, against rounding
        return math.floor(seconds / self._setting.dt)

    def _config(self, episode: Episode) -> SimpleNamespace:
        setting = self._setting
        period = int(setting.dt) if setting.dt == int(setting.dt) else setting.dt
        # BaseModel takes a list for one value for each instance, so a vector goes into one.
        init_state = {
            key: [value] * setting.instances if isinstance(value, list) else value
            for key, value in episode.init_state.items()
        }
        return SimpleNamespace(
            instantiation=SimpleNamespace(model_name=self.model_name, n_instances=setting.instances),
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            parameters=copy.deepcopy(self.parameters),
            init_state=copy.deepcopy(init_state),
            user_defined=copy.deepcopy(self.user_defined),
            start_time=setting.start_time.isoformat(),
            end_time=setting.end_time.isoformat(),
            real_period=period,
            time_step=period,
            time_stop=self._steps_before(setting.span[1]),
        )


def _port(entry: CatalogEntry, section: str, connection: Connection) -> Port:
    variable = entry.variables(section).get(connection.key, {})
    low, high = entry.bounds(section, connection.key)
    default = variable.get("default_value") if section == "inputs" else None
    description = str(variable.get("description") or "")
    return Port(connection.units, low, high, default, type=connection.type, description=description)
