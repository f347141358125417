"""A fixed number of workers that are called together: started late, replaced when lost, never left behind."""

import logging
import os
import pickle
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from math import inf
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from cosimgym_env.env.workers import program
from cosimgym_env.env.workers.transfer import Package, Packer
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.data import Plan
from cosimgym_env.processes.child import ProcessDied
from cosimgym_env.processes.connection import Reply, encode
from cosimgym_env.processes.python import PythonProcess, start_python

if TYPE_CHECKING:
    from cosimgym_env.env.workers.cluster import Cluster, ClusterProcess

logger = logging.getLogger("cosimgym_env")

#: The arguments of a call, by the number of the worker that is to make it.
Arguments = Mapping[int, tuple[Any, ...]]

_GRACE = 3.0  # seconds for workers to end by themselves
_MARGIN = 5.0  # seconds beyond step_timeout, so that a worker can first say which federate hangs
_START_TIME = 60.0  # seconds for Python to start, which is slow on a cluster's file system


def check_workers(workers: Any, cluster: Any, plan: Plan) -> None:
    if workers is None and cluster is not None:
        raise CosimError("`cluster` needs `workers`, the number of processes to run there.")
    if isinstance(workers, bool) or not hasattr(workers, "__index__") or workers < 1:
        raise CosimError(f"workers is {workers!r}, but must be a whole number of at least 1, or be left out.")
    if workers > 1 and plan.broker.port:
        raise CosimError(
            "Each worker runs a federation of its own, but broker.port allows only one. "
            "Remove broker.port or `workers`."
        )


def shares(count: int, workers: int) -> list[slice]:
    """Consecutive parts of nearly equal size. None is empty, so there may be fewer than `workers`."""
    parts = min(count, workers)
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


class WorkerGroup:
    """Worker i holds the object `make(*arguments[i])`, which must have a `close` method.

    After an error in any worker the others have still made their call. After Ctrl-C all have been stopped.
    """

    def __init__(
        self, make: Callable[..., Any], arguments: Sequence[tuple[Any, ...]], cluster: Any, plan: Plan
    ) -> None:
        self._make, self._arguments, self._plan = make, arguments, plan
        self._given_cluster = cluster
        self._silence_limit = inf if plan.step_timeout is None else plan.step_timeout + _MARGIN
        self._running = _Running(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has workers of its own."""
        return WorkerGroup, (self._make, self._arguments, self._given_cluster, self._plan)

    def is_complete(self) -> bool:
        return self._running.owner == os.getpid() and len(self._running.workers) == len(self._arguments)

    def start(self) -> None:
        """Start the workers that are not running."""
        if self.is_complete():
            return
        if self._running.owner != os.getpid():  # a fork leaves its parent's workers alone
            self._running = _Running(self)
        missing = {n: each for n, each in enumerate(self._arguments) if n not in self._running.workers}
        try:
            for number in missing:
                self._running.workers[number] = self._start_worker(number)
                self._running.sent[number] = set()
            limit = self._silence_limit + _START_TIME
            packages = self._pack((logger.getEffectiveLevel(), self._make), missing, limit)
            self._exchange("create", {n: (packages[n], own) for n, own in missing.items()}, limit)
        except BaseException:
            self._running.stop(list(missing))
            raise

    def call(self, method: str, arguments: Arguments, shared: tuple[Any, ...] = ()) -> dict[int, Any]:
        """The results of `method(*shared, *arguments[i])`. The code and files in `shared` travel with it."""
        packages = self._pack(shared, arguments, self._silence_limit) if shared else {}
        calls = {n: (method, packages.get(n), own) for n, own in arguments.items()}
        return self._exchange("call", calls, self._silence_limit)

    def close(self) -> None:
        try:
            if self._running.owner == os.getpid():
                self._exchange("close", dict.fromkeys(self._running.workers, ()), _MARGIN)
        except ProcessDied as death:
            logger.warning("A worker could not be closed, so its recording may lack rows. %s", death)
        finally:
            self._running.close()

    def _start_worker(self, number: int) -> "PythonProcess | ClusterProcess":
        if self._given_cluster is None:
            process = start_python("", program.__name__)
            process.name = f"Worker {number} (process {process.child.id})"
            process.send(None)  # it needs no folder
            return process
        from cosimgym_env.env.workers.cluster import Cluster  # Dask comes with an extra

        running = self._running
        if running.cluster is None or not running.cluster.is_connected():
            running.cluster = Cluster(self._given_cluster, self._plan.join_timeout)
        return running.cluster.start_worker(number)

    def _pack(
        self, shared: tuple[object, ...], numbers: Collection[int], silence_limit: float
    ) -> dict[int, Package]:
        packer = Packer(shared)
        if self._given_cluster is None:
            return dict.fromkeys(numbers, packer.in_place)
        answers = self._exchange("has_same_files", dict.fromkeys(numbers, (packer.stamps(),)), silence_limit)
        return {
            number: packer.in_place if has_files else packer.with_files(self._running.sent[number])
            for number, has_files in answers.items()
        }

    def _exchange(self, method: str, arguments: Arguments, silence_limit: float) -> dict[int, Any]:
        """Call a method of the `_Worker` of program.py in each of these workers."""
        calls = {number: encode((method, own)) for number, own in arguments.items()}
        log: list[tuple[int, str]] = []
        try:
            for number, call in calls.items():
                self._running.workers[number].send_bytes(call)
            replies = {number: self._receive(number, silence_limit, log) for number in calls}
        except BaseException:  # replies are still on their way
            self._running.stop(list(self._running.workers))
            raise
        for level, text in dict.fromkeys(log):
            logger.log(level, text)
        errors = {number: reply.error for number, reply in replies.items() if reply.error}
        if lost := [error for number, error in errors.items() if number not in self._running.workers]:
            raise lost[0]
        if errors:
            first = min(errors)
            name = self._running.workers[first].name
            errors[first].add_note(f"{name} raised this. It numbers its own copies from 0.")
            raise errors[first]
        return {number: reply.result for number, reply in replies.items()}

    def _receive(self, number: int, silence_limit: float, log: list[tuple[int, str]]) -> Reply:
        """What the worker logs before it replies is added to `log`."""
        worker, heard = self._running.workers[number], monotonic()
        try:
            while (data := worker.poll_bytes()) or monotonic() - heard < silence_limit:
                if data is None:
                    continue
                heard, message = monotonic(), pickle.loads(data)
                if isinstance(message, Reply):
                    return message
                if message is not program.HEARTBEAT:
                    log.append(message)
            raise ProcessDied(
                f"{worker.name} has sent no heartbeat for {silence_limit:g} s. "
                "If a model holds the GIL for that long, raise step_timeout."
            )
        except ProcessDied as death:
            self._running.stop([number], grace=0.0)
            return Reply(None, death)


class _Running:
    """What a group must end. It is apart from the group, so that dropping the group can close it."""

    def __init__(self, group: WorkerGroup) -> None:
        weakref.finalize(group, self.close)
        self.owner = os.getpid()
        self.workers: dict[int, PythonProcess | ClusterProcess] = {}
        #: The files that each worker has been sent.
        self.sent: dict[int, set[Path]] = {}
        self.cluster: Cluster | None = None

    def stop(self, numbers: list[int], grace: float = _GRACE) -> None:
        workers = [self.workers.pop(number) for number in numbers if number in self.workers]
        deadline = monotonic() + grace

        def stop(worker: "PythonProcess | ClusterProcess") -> None:
            worker.close(max(0.0, deadline - monotonic()))

        with ExitStack() as stack:  # every one is stopped, also after another Ctrl-C
            for worker in workers:
                stack.callback(stop, worker)
            for worker in workers:
                worker.disconnect()

    def close(self) -> None:
        if self.owner != os.getpid():
            return
        cluster, self.cluster = self.cluster, None
        try:
            self.stop(list(self.workers))
        finally:
            if cluster:
                cluster.close()
