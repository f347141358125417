"""Workers on a Dask cluster.

A Dask actor starts an ordinary worker process on its machine, and passes the bytes on. So a model that
crashes does not take the Dask worker with it. When the client goes away, Dask drops the actor, which ends
the process.

An adaptive cluster starts and retires its workers by their tasks, and does not count actors. So a task waits
for the first Dask worker, and a long-running one stays beside each actor.
"""

import asyncio
import logging
import tempfile
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from cosimgym_env.env.workers import program
from cosimgym_env.errors import FederateError
from cosimgym_env.model_api import require
from cosimgym_env.processes.child import ProcessDied
from cosimgym_env.processes.python import POLL_INTERVAL, start_python

distributed = require("distributed", "cluster")
logger = logging.getLogger("cosimgym_env")

_CONNECT_TIMEOUT = 10.0  # seconds
_GRACE = 2.0  # seconds for a worker to end by itself


class Cluster:
    """Starts workers where there is most room. `given` is an address, or a cluster or client of Dask."""

    def __init__(self, given: Any, timeout: float) -> None:
        self._owns_client, self._timeout = not isinstance(given, distributed.Client), timeout
        self._client = given
        if self._owns_client:
            try:
                self._client = distributed.Client(
                    given, timeout=_CONNECT_TIMEOUT, set_as_default=False, direct_to_workers=True
                )
            except (OSError, ValueError, TypeError) as error:
                raise FederateError(
                    f"Cannot reach a Dask scheduler at {given}: {error}. Start it, or correct `cluster`."
                ) from None
        self._workers: list[ClusterProcess] = []

    def start_worker(self, number: int) -> "ClusterProcess":
        threads = self._wait_for_dask_workers()
        load = Counter(each.address for each in self._workers if not each.is_stopped)
        # The scheduler may still list a Dask worker that we could not reach.
        unreachable = {each.address for each in self._workers if each.is_unreachable}
        address = min(threads, key=lambda each: (each in unreachable, load[each] / threads[each], each))
        if load[address] == threads[address]:
            logger.warning("The Dask worker at %s runs more workers than it has threads.", address)
        self._workers.append(ClusterProcess(number, self._client, address, self._timeout))
        return self._workers[-1]

    def is_connected(self) -> bool:
        return self._client.status == "running"

    def close(self) -> None:
        if self._owns_client:
            self._client.close()

    def _wait_for_dask_workers(self) -> dict[str, int]:
        """The threads of each, by its address."""
        deadline, demand = monotonic() + self._timeout, None
        while True:
            try:
                threads = self._client.nthreads()
                if not threads:
                    demand = demand or self._client.submit(int, pure=False)
            except (OSError, RuntimeError) as error:
                raise FederateError(f"The connection to the Dask scheduler is lost: {error}") from None
            if threads:
                return threads
            if monotonic() > deadline:
                raise FederateError(
                    f"The Dask cluster has had no worker for {self._timeout:g} s. "
                    "Start one, or raise join_timeout."
                )
            sleep(POLL_INTERVAL)


class ClusterProcess:
    """The parent's end of a `Relay`. It has the methods of `PythonProcess` that a `WorkerGroup` needs."""

    def __init__(self, number: int, client: Any, address: str, timeout: float) -> None:
        self.address, self.name = address, f"Worker {number} (on the Dask worker at {address})"
        self.is_stopped = self.is_unreachable = False
        self._pending: Any = None
        self._future = client.submit(
            Relay,
            self.name,
            version("cosimgym-env"),
            actor=True,
            workers=[address],
            allow_other_workers=False,
            pure=False,
        )
        try:
            error = self._future.exception(timeout)
        except TimeoutError:
            error = f"it had no free thread within {timeout:g} s"
        if error:
            self._future.release()
            raise FederateError(f"Cannot start a worker on the Dask worker at {address}: {error}")
        self._keeper = client.submit(
            _keep_dask_worker,
            self._future.key.encode(),
            workers=[address],
            allow_other_workers=False,
            pure=False,
        )
        with client.as_current():  # an actor looks its client up, and ours is not the default one
            self._relay = distributed.Actor(Relay, address, self._future.key)

    def send_bytes(self, request: bytes) -> None:
        self._pending = self._relay.exchange(request) if self._is_alive() else None

    def poll_bytes(self) -> bytes | None:
        self.is_unreachable = True  # until it answers
        if not self._is_alive():
            raise ProcessDied(f"{self.name} is lost: that Dask worker has left the cluster.")
        self._pending = self._pending or self._relay.exchange(None)
        try:
            with suppress(TimeoutError):
                self._pending.result(POLL_INTERVAL)
            if not self._pending.done():
                return None
            answer, self._pending = self._pending.result(), None
        except (OSError, KeyError) as error:  # Dask gives KeyError for an actor that it has dropped
            raise ProcessDied(f"{self.name} is lost: {error}.") from None
        self.is_unreachable = False
        if isinstance(answer, str):
            raise ProcessDied(answer)
        return None if answer is None else bytes(answer)

    def disconnect(self) -> None:
        self._pending = self._relay.stop() if self._is_alive() else None

    def close(self, grace: float) -> None:
        self.is_stopped = True
        try:
            if self._pending:
                with suppress(OSError, KeyError):  # TimeoutError too: it also ends when Dask drops the actor
                    self._pending.result(max(grace, POLL_INTERVAL))
                    self.is_unreachable = False
        finally:
            self._future.cancel()
            self._keeper.cancel()

    def _is_alive(self) -> bool:
        return self._future.status == "finished" and self._future.client.status == "running"


def _keep_dask_worker(actor_key: bytes) -> None:
    """The key is in bytes, since Dask would replace it by the actor."""
    worker = distributed.get_worker()
    distributed.secede()  # it takes no thread from other tasks, and Dask never retires its worker
    while actor_key.decode() in worker.state.actors and worker.status.name != "closed":
        sleep(POLL_INTERVAL)


class Relay:
    """The actor. Its methods are coroutines, since all actors of a Dask worker would share one thread."""

    def __init__(self, name: str, parents_version: str) -> None:
        if (own := version("cosimgym-env")) != parents_version:
            raise FederateError(f"it has cosimgym-env {own}. Install {parents_version} there.")
        folder = tempfile.mkdtemp(prefix="cosimgym-", dir=distributed.get_worker().local_directory)
        self._process = start_python(name, program.__name__, temporary_folder=folder)
        self._process.send(Path(folder))
        self._thread = ThreadPoolExecutor(1, "cosimgym relay")
        self._end = weakref.finalize(self, self._process.close, _GRACE)

    async def exchange(self, request: bytes | None) -> bytes | str | None:
        """Send the request, if there is one. Gives what `poll_bytes` does, or the text of `ProcessDied`."""
        return await asyncio.wrap_future(self._thread.submit(self._exchange, request))

    async def stop(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._end))

    def _exchange(self, request: bytes | None) -> bytes | str | None:
        if request is not None:
            self._process.send_bytes(request)
        try:
            return self._process.poll_bytes()
        except ProcessDied as lost:
            return str(lost)
