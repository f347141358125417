"""A model object in a process of its own, for a model with `one_per_process`. `main` runs in that process."""

from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Values
from cosimgym_env.model_api.saved_state import CannotSave
from cosimgym_env.models.catalog import find_model, is_importable
from cosimgym_env.processes.child import ProcessDied
from cosimgym_env.processes.connection import Connection
from cosimgym_env.processes.logs import log_to_parent
from cosimgym_env.processes.python import PythonProcess, start_python
from cosimgym_env.runners.base import SavedObject
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.instance import ModelInstance
from cosimgym_env.runners.values import ModelFault, describe

_CLOSE_TIMEOUT = 3.0  # seconds for the model's `close`


class ModelProcess:
    """Stands in for a `ModelInstance` that lives in a child process. The first call starts the process."""

    def __init__(self, factory: ModelFactory, index: int) -> None:
        self._factory, self._index = factory, index
        self._process: PythonProcess | None = None

    def reset(self, parameters: Values | None, start: float, seed: int, init_state: Values) -> Values:
        return self._call("reset", parameters, start, seed, init_state)

    def step(self, inputs: Values, elapsed: float) -> Values:
        return self._call("step", inputs, elapsed)

    def get_state(self) -> SavedObject:
        return self._call("get_state")

    def set_state(self, state: SavedObject, seed: int) -> None:
        self._call("set_state", state, seed)

    def reseed(self, seed: int) -> None:
        self._call("reseed", seed)

    def asked_keys(self) -> set[str]:
        return self._call("asked_keys")

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close(0 if process.is_in_call else _CLOSE_TIMEOUT)

    def _call(self, method: str, *arguments: object) -> Any:
        process = self._process
        if process is None:
            factory, name = self._factory, str(self._factory.wiring.plan.model)
            model = name if is_importable(name) else factory.model
            process = self._process = start_python(f"instance {self._index}", __name__)
            process.send((factory.plan, factory.wiring, model, self._index))
        try:
            return process.call(method, *arguments)
        except ProcessDied as death:
            raise ModelFault(str(death)) from None


def explain_model_error(error: Exception) -> CosimError:
    """What a child tells its parent of a model's error. A user's class of error may not exist there."""
    return CannotSave(str(error)) if isinstance(error, CannotSave) else ModelFault(describe(error))


def main(connection: Connection) -> None:
    log_to_parent(connection)
    plan, wiring, model, index = connection.receive()
    instance = ModelInstance(ModelFactory(plan, wiring, find_model(model)), index)
    connection.serve(instance, explain_model_error)
    instance.close()
