"""The runner of a foreign program, which exchanges values with it in HELICS's own types."""

import numpy as np

from cosimgym_env.errors import StartupSyncError
from cosimgym_env.federation.foreign.ports import ForeignInput, ForeignOutput
from cosimgym_env.federation.foreign.program_times import ProgramTimes
from cosimgym_env.federation.helics_api import HelicsFederate
from cosimgym_env.model_api import Values
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.wiring import STEPS
from cosimgym_env.runners.base import Runner, Warn
from cosimgym_env.runners.episodes import RunningEpisodes
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.values import as_object_array


class Gateway(Runner):
    """Takes a foreign program's outputs, or hands it its inputs. The wiring has a gateway for each."""

    def __init__(
        self,
        helics_federate: HelicsFederate,
        factory: ModelFactory,
        episodes: RunningEpisodes,
        warn: Warn,
        times: ProgramTimes,
    ) -> None:
        super().__init__(factory, episodes, warn)
        federate, foreign = self.federate, self.federate.foreign
        assert foreign
        self._helics_federate, self._name = helics_federate, federate.name.partition("#")[0]
        self._outputs = {
            key: ForeignOutput(helics_federate, self.plan, self._name, key, foreign.writes[key])
            for key in federate.outputs
        }
        self._inputs = {
            key: ForeignInput(helics_federate, self.plan, self._name, key, foreign.reads[key])
            for key in federate.inputs
        }
        self._on_change = {
            key
            for key, links in federate.links.items()
            if all(self.plan.federates[link.source].flags.only_transmit_on_change for link in links)
        }
        self._times = times
        #: The count or the list of a program's messages is published also if none has come.
        self._always_sent = {key for key, route in foreign.sends.items() if route.mode != "latest"}
        self._sent: Values = {}
        self._latest: Values = {}

    def _reset(self, mask: Mask | None) -> Values:
        for output in self._outputs.values():
            output.connect()
        if self._outputs:
            self._times.connect(self._name, self._helics_federate)
        subscribers = self._helics_federate.subscribers() if self._inputs else {}
        for input_ in self._inputs.values():
            input_.connect(subscribers[input_.topic])
        inputs, outputs = self.federate.inputs, self.federate.outputs
        given = self.init_state(inputs)
        for key, port in inputs.items():  # so that the program never reads HELICS's placeholder
            default = (port.default or 0) if port.is_number else as_object_array(port, port.default)
            self._inputs[key].send(np.asarray(given.get(key, default)).item())
        self._latest = {key: port.default for key, port in outputs.items()} | self.init_state(outputs)
        self._latest[STEPS] = 0
        return self._latest

    def step(self, inputs: Values, tick: int, mask: Mask | None = None) -> Values:
        for key, value in inputs.items():
            is_same = key in self._on_change and key in self._sent and np.array_equal(value, self._sent[key])
            if not is_same:
                self._inputs[key].send(value)
                self._sent[key] = value
        has_new_value = False
        for key, output in self._outputs.items():
            if output.subscription.is_updated():
                before, self._latest[key] = self._latest[key], output.receive()
                self._latest[STEPS] += 1
                has_new_value |= key not in self._always_sent or self._latest[key] not in (before, "[]")
            elif self._latest[key] is None:
                raise StartupSyncError(
                    f"Federate '{self._name}' published nothing on '{output.topic}' by time 0. "
                    f"Publish it at the start, or give '{key}' a default under `publishes`."
                )
        if self._outputs:
            self._times.check(self._name, self._helics_federate, tick, has_new_value)
        return self._latest

    def _check_state_was_read(self) -> None:
        """Planning has checked that every key is one of the program's ports."""
