"""A model object in a process of its own, for a model with `one_per_process`. This is also its program."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from cosimgym_env.model_api import Model, Values
from cosimgym_env.models.catalog import find_model, is_importable
from cosimgym_env.plan.data import Plan
from cosimgym_env.plan.wiring import FederateWiring
from cosimgym_env.runners import remote_calls
from cosimgym_env.runners.base import SavedObject
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.instance import ModelInstance
from cosimgym_env.runners.values import ModelFault

_CLOSE_TIMEOUT = 3.0  # seconds for the model's `close`


class ModelProcess:
    """Stands in for a `ModelInstance` that lives in a child process. The first call starts the process."""

    def __init__(self, factory: ModelFactory, index: int) -> None:
        self._factory, self._index = factory, index
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._is_in_call = False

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
        if self._child is None:
            return
        (process, connection), self._child = self._child, None
        try:
            connection.close()  # the child then closes its model, and ends
            with suppress(subprocess.TimeoutExpired):
                process.wait(0 if self._is_in_call else _CLOSE_TIMEOUT)
        finally:
            process.kill()
            process.communicate()

    def _call(self, method: str, *arguments: Any) -> Any:
        is_new = self._child is None
        process, connection = self._child = self._child or _start_child()
        self._is_in_call = True
        try:
            if is_new:
                factory, name = self._factory, str(self._factory.wiring.plan.model)
                model = name if is_importable(name) else factory.model
                remote_calls.call(connection, "load", factory.plan, factory.wiring, model, self._index)
            result = remote_calls.call(connection, method, *arguments)
        except (ConnectionError, EOFError):
            status = process.wait()
            end = (
                f"exited with status {status}"
                if status >= 0
                else f"was ended by {signal.Signals(-status).name}"
            )
            raise ModelFault(f"the process of instance {self._index} {end}") from None
        except ModelFault:
            self._is_in_call = False
            raise
        self._is_in_call = False
        return result


def _start_child() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", "-m", __name__, str(theirs.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.PIPE,  # it ends when this process does, even by kill -9
            pass_fds=[theirs.fileno()],
            process_group=0,  # Ctrl-C in a terminal is for this process to handle
        )
    return process, ours


class _ChildInstance(ModelInstance):
    """In the child, the first call says which model it is."""

    def __init__(self) -> None:
        self._model = Model()

    def load(self, plan: Plan, wiring: FederateWiring, model: type[Model] | str, index: int) -> None:
        super().__init__(ModelFactory(plan, wiring, find_model(model)), index)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    instance = _ChildInstance()
    remote_calls.serve(Connection(int(sys.argv[1])), instance)
    instance.close()
