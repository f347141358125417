"""Brings a simulation to any state, quickly where a checkpoint is near it.

EnergyPlus cannot save its state, but it repeats itself exactly. So a state is named by what led to it, and
a checkpoint is only ever a shortcut: without any, the simulation is run again from its first day.
"""

import logging
import os
import sys
import threading
from array import array
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from math import nan

from cosimgym_env.errors import CosimError
from cosimgym_env.models.simulators.energyplus.checkpoints import Checkpoints, Position, Series
from cosimgym_env.models.simulators.energyplus.process import Job, ProcessTree
from cosimgym_env.processes.python import Fork

logger = logging.getLogger("cosimgym_env")


@dataclass
class _Shared:
    """What all model objects of one process have in common."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    simulations: "dict[Job, Simulation]" = field(default_factory=dict)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)


@cache
def _shared(process_id: int) -> _Shared:
    """By process id, since a fork of our own process must not use its parent's connections."""
    return _Shared()


class Simulation:
    """One job with its processes, shared by all model objects of this process that have that job."""

    def __init__(self, job: Job, timesteps_a_day: int, shared: _Shared) -> None:
        self._job, self._timesteps_a_day, self._shared = job, timesteps_a_day, shared
        self._series = Series()
        self._trees: list[ProcessTree] = []
        self._first_pass = threading.Lock()
        self._furthest = -1  # the latest start that has been reached
        self._last_start = -1
        self._logged: set[str] = set()
        self._first_day: list[list[float]] = []

    @staticmethod
    def acquire(job: Job, timesteps_a_day: int) -> "Simulation":
        shared = _shared(os.getpid())
        with shared.lock:
            simulation = shared.simulations.setdefault(job, Simulation(job, timesteps_a_day, shared))
            simulation._series.users += 1
        return simulation

    def release(self) -> None:
        """The last user to leave ends all processes."""
        with self._shared.lock:
            self._series.users -= 1
            if self._series.users:
                return
            del self._shared.simulations[self._job]
        for tree in self._trees:
            tree.close()
        self._shared.checkpoints.drop_all(self._series)

    def open(self, position: Position, memory: float) -> Fork:
        """A process of the caller's own at `position`. All checkpoints together may take `memory` bytes."""
        if _can_keep(memory):
            # One thread simulates the days that none has reached, and the others then use its checkpoints.
            with self._first_pass:
                if position.start > self._furthest:
                    process = self._open(position, memory)
                    self._furthest = position.start
                    return process
        return self._open(position, memory)

    def advance(self, process: Fork, timesteps: int, values: list[float]) -> list[float]:
        """Simulate with these actuator values, and give the outputs for the last step."""
        process.begin_call("advance", timesteps, values)
        return self._result(process)

    def outputs_at_start(self, process: Fork, start: int, memory: float) -> list[float]:
        """The outputs for the step before `start`, where that process is."""
        if start < self._job.timesteps_a_step:
            if not self._first_day:
                with closing(self.open(Position(self._timesteps_a_day), memory)) as later:
                    self._first_day = later.call("rows")
            process.call("complete_warm_up", self._first_day)
        return process.call("outputs")

    def keep(self, process: Fork, position: Position, memory: float) -> None:
        """Leave a checkpoint of a process that is at `position`."""
        if _can_keep(memory):
            self._shared.checkpoints.keep(self._series, position, process, memory)

    def _result(self, process: Fork) -> list[float]:
        outputs, errors = process.result()
        for kind, text in errors.items():
            if kind not in self._logged:
                self._logged.add(kind)
                logger.warning(f"{self._job.name}: EnergyPlus goes on, but its results may be wrong:\n{text}")
        return outputs

    def _open(self, position: Position, memory: float) -> Fork:
        process, reached = self._shared.checkpoints.fork_nearest(self._series, position) or self._start()
        try:
            self.keep(process, reached, memory)
            self._run_uncontrolled(process, reached.start, position.start, memory)
            count, values = len(self._job.actuators), array("d", position.values).tolist()
            for step in range(reached.steps, position.steps):
                self.advance(process, self._job.timesteps_a_step, values[step * count : (step + 1) * count])
            # Once memory is short, a start takes the place of another only if it is used twice in a row.
            if position.steps or not self._series.spacing or position.start == self._last_start:
                self.keep(process, position, memory)
            self._last_start = position.start
        except BaseException:
            process.close()
            raise
        return process

    def _run_uncontrolled(self, process: Fork, timestep: int, stop: int, memory: float) -> None:
        """Leave a checkpoint on each day for which there is room.

        They are at the time of day of `stop`, since other episodes are likely to start at that time too.
        """
        kept_at, day = timestep, self._timesteps_a_day
        while timestep < stop:
            timesteps = (stop - timestep) % day or day
            self.advance(process, timesteps, [nan] * len(self._job.actuators))
            timestep += timesteps
            if timestep - kept_at >= self._series.spacing:
                self.keep(process, Position(timestep), memory)
                kept_at = timestep

    def _start(self) -> tuple[Fork, Position]:
        with self._shared.lock:
            if not self._series.users:
                raise CosimError("the model has been closed by another thread")
            for ended in [each for each in self._trees if each.has_ended()]:
                ended.close()
                self._trees.remove(ended)
            tree = ProcessTree()
            self._trees.append(tree)
        try:
            process = tree.start(self._job)
            self._result(process)
        except BaseException:
            tree.close()
            raise
        return process, Position(0)


def _can_keep(memory: float) -> bool:
    # On other systems, the libraries that EnergyPlus loads do not survive a fork.
    return memory > 0 and sys.platform == "linux" and hasattr(os, "fork")
