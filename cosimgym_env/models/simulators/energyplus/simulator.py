"""What runs in the processes of EnergyPlus. Between two zone timesteps, it answers calls from the model.

A process can be forked safely only while it has one thread, so this must not import NumPy.
"""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import cycle
from math import isnan
from pathlib import Path
from typing import Any, NoReturn

from cosimgym_env.errors import CosimError
from cosimgym_env.models.simulators.energyplus.process import Job
from cosimgym_env.processes.connection import REPLIES_LATER, Connection, Reply, as_cosim_error

_RUN_PERIOD = 3  # what kind_of_sim gives outside sizing and design days
_PR_SET_CHILD_SUBREAPER = 36


class Simulator:
    """One run of EnergyPlus, through the callbacks of its API."""

    def __init__(self, connection: Connection, folder: Path, job: Job) -> None:
        sys.path.insert(0, job.installation)
        from pyenergyplus.api import EnergyPlusAPI

        self._connection, self._folder, self._job = connection, folder, job
        self._api = EnergyPlusAPI()
        self._exchange = self._api.exchange
        self._state = self._api.state_manager.new_state()
        self._open_files: dict[int, Path] = {}
        self._error_file = folder / "eplusout.err"
        self._error_descriptor = os.open(os.devnull, os.O_RDONLY)  # a number that forks can use
        self._is_connected = False
        self._timesteps_an_hour = 0
        self._timestep = 0  # how many the run period has finished
        self._pause_at = 0
        self._actuators: list[int] = []
        self._driven: dict[int, float] = {}
        self._readers: list[tuple[Callable[[ctypes.c_void_p, int], float], int]] = []
        #: By the index of a reading, its sum or mean over the HVAC timesteps of this zone timestep.
        self._hvac_values: dict[int, float] = {}
        self._hvac_timesteps = 0
        #: The readings of the latest timesteps, as many as a step has.
        self._rows: deque[list[float]] = deque(maxlen=job.timesteps_a_step)

    def run(self) -> None:
        runtime, state, job = self._api.runtime, self._state, self._job
        runtime.set_console_output_status(state, False)
        if job.describe:
            self._call_at("end_zone_timestep_after_zone_reporting", self._stop_once_set_up)
        else:
            self._call_at("after_new_environment_warmup_complete", self._begin_run_period)
            self._call_at("begin_zone_timestep_before_init_heat_balance", self._set_actuators)
            self._call_at("end_zone_timestep_after_zone_reporting", self._end_timestep)
        if any(reading.in_hvac_timesteps for reading in job.readings):
            self._call_at("end_system_timestep_after_hvac_reporting", self._end_hvac_timestep)
        weather, building = self._folder / "in.epw", self._folder / f"in{job.suffix}"
        weather.write_bytes(job.weather)
        building.write_bytes(job.building)
        if job.needs_expanding:
            building = self._expand_objects()
        os.chdir(job.folder)  # where the files that the building names are looked for
        if runtime.run_energyplus(state, ["-d", str(self._folder), "-w", str(weather), str(building)]):
            raise CosimError(f"EnergyPlus stopped with an error:\n{self._errors()}")
        if not job.describe:
            raise CosimError("EnergyPlus has reached the scenario's end_time, and cannot step beyond it")
        self._connection.send(Reply(self._contents()))

    def _call_at(self, calling_point: str, method: Callable[[], None]) -> None:
        def callback(state: int) -> None:
            try:
                method()
            except Exception as error:  # ctypes would print it and go on
                _fail(self._connection, error)

        getattr(self._api.runtime, f"callback_{calling_point}")(self._state, callback)

    def _errors(self) -> str:
        """The severe and fatal errors of the .err file, each with the lines that continue it."""
        self._api.state_manager.delete_state(self._state)  # which flushes the file
        text = self._error_file.read_text("utf-8", "replace")
        found = re.findall(r"(?m)^ *\*\* +(?:Severe|Fatal) +\*\*.*(?:\n *\*\* +~~~ +\*\*.*)*", text)
        lines = [line.strip() for line in ("\n".join(found) or text).splitlines()]
        return "\n".join(lines if len(lines) <= 24 else [*lines[:12], "...", *lines[-12:]])

    def _expand_objects(self) -> Path:
        installation = Path(self._job.installation)
        shutil.copy(installation / "Energy+.idd", self._folder)
        subprocess.run([installation / "ExpandObjects"], cwd=self._folder, check=False)
        errors, expanded = self._folder / "expandedidf.err", self._folder / "expanded.idf"
        if not expanded.exists():
            raise CosimError(f"ExpandObjects failed:\n{errors.read_text(errors='replace')}")
        return expanded

    def _is_set_up(self) -> bool:
        exchange, state = self._exchange, self._state
        return exchange.api_data_fully_ready(state) and exchange.kind_of_sim(state) == _RUN_PERIOD

    def _stop_once_set_up(self) -> None:
        if self._is_set_up() and not (self._folder / "kept.eso").exists():
            # EnergyPlus deletes this file if it stops before any results, but its head names all keys.
            os.link(self._folder / "eplusout.eso", self._folder / "kept.eso")
            self._api.runtime.stop_simulation(self._state)

    def _contents(self) -> dict[str, Any]:
        points = self._exchange.get_api_data(self._state)
        return {
            "timesteps_an_hour": self._exchange.num_time_steps_in_hour(self._state),
            "actuators": [(p.name, p.type, p.key, p.unit) for p in points if p.what == "Actuator"],
            "variables": (self._folder / "eplusout.rdd").read_text("utf-8", "replace"),
            "meters": (self._folder / "eplusout.mdd").read_text("utf-8", "replace"),
            "requests": (self._folder / "kept.eso").read_text("utf-8", "replace"),
        }

    def _connect(self) -> None:
        exchange, state = self._exchange, self._state
        self._timesteps_an_hour = exchange.num_time_steps_in_hour(state)
        for names in self._job.actuators:
            self._actuators.append(self._handle(exchange.get_actuator_handle, *names))
        for index, reading in enumerate(self._job.readings):
            # These are the C functions. Their Python wrappers take longer than they do.
            if reading.key is None:
                reader = self._api.api.getMeterValue, self._handle(self._meter_handle, reading.name)
            else:
                handle = self._handle(exchange.get_variable_handle, reading.name, reading.key)
                reader = self._api.api.getVariableValue, handle
            self._readers.append(reader)
            if reading.in_hvac_timesteps:
                self._hvac_values[index] = 0.0
        self._is_connected = True

    def _handle(self, find: Callable[..., int], *names: str) -> int:
        handle = find(self._state, *names)
        if handle < 0:
            raise CosimError(f"EnergyPlus lists {', '.join(names)}, but its API gives no access to it")
        return handle

    def _meter_handle(self, state: ctypes.c_void_p, name: str) -> int:
        handle = self._exchange.get_meter_handle(state, name)
        if handle >= 0:
            return handle
        # The API takes the index 0 for "not found", so it denies the first meter, often Electricity:Facility.
        first = next(point for point in self._exchange.get_api_data(state) if point.what == "OutputMeter")
        return 0 if name in (first.name, first.key) else -1

    def _begin_run_period(self) -> None:
        if self._is_set_up():
            self._pause(None)

    def _set_actuators(self) -> None:
        for handle, value in self._driven.items():
            self._api.api.setActuatorValue(self._state, handle, value)

    def _end_hvac_timestep(self) -> None:
        self._hvac_timesteps += 1  # those of one zone timestep are equally long
        for index, so_far in self._hvac_values.items():
            read, handle = self._readers[index]
            value = read(self._state, handle)
            is_summed = self._job.readings[index].over_step == "sum"
            self._hvac_values[index] += value if is_summed else (value - so_far) / self._hvac_timesteps

    def _end_timestep(self) -> None:
        self._hvac_timesteps = 0
        if not self._is_connected:
            if self._is_set_up():
                self._connect()
            return
        row = [read(self._state, handle) for read, handle in self._readers]
        for index, total in self._hvac_values.items():
            row[index], self._hvac_values[index] = total, 0.0
        self._rows.append(row)
        if self._pause_at == 0:  # it is warming up
            return
        if self._timestep % (24 * self._timesteps_an_hour) == 0:
            self._check_calendar()
        self._timestep += 1
        if self._timestep == self._pause_at:
            self._pause(self.outputs())

    def _check_calendar(self) -> None:
        exchange, state = self._exchange, self._state
        due = self._job.first_day + timedelta(self._timestep // (24 * self._timesteps_an_hour))
        month, day = exchange.month(state), exchange.day_of_month(state)
        weekday = (exchange.day_of_week(state) - 2) % 7  # it counts from 1 on Sunday
        if (month, day, weekday) != (due.month, due.day, due.weekday()):
            raise CosimError(
                f"on {due:%A, %Y-%m-%d}, EnergyPlus is at month {month}, day {day}, weekday {weekday + 1}. "
                "Check that the weather file has every day from start_time to end_time."
            )

    def _pause(self, result: list[float] | None) -> None:
        """Reply to the call that has led here, and answer further ones until one is `advance`."""
        self._connection.send(Reply(result))
        while self._timestep == self._pause_at:
            self._connection.answer(self)

    def advance(self, timesteps: int, values: list[float]) -> object:
        """Simulate with these actuator values, where NaN leaves one to the file. The reply is `outputs`."""
        self._pause_at = self._timestep + timesteps
        for handle, value in zip(self._actuators, values, strict=True):
            if not isnan(value):
                self._driven[handle] = value
            elif self._driven.pop(handle, None) is not None:
                self._exchange.reset_actuator(self._state, handle)
        # The weather's actuators are read before the first calling point of a timestep.
        self._set_actuators()
        return REPLIES_LATER

    def rows(self) -> list[list[float]]:
        return list(self._rows)

    def complete_warm_up(self, first_day: list[list[float]]) -> None:
        """Fill the rows of the warm-up from the `rows` at the end of the first day, which it repeats.

        While it warms up, EnergyPlus leaves its meters and many variables at 0. Every flow is replaced,
        so that a meter agrees with its variables.
        """
        warm_up = list(self._rows)[: len(self._rows) - self._timestep]
        for row, later in zip(reversed(warm_up), cycle(reversed(first_day[-24 * self._timesteps_an_hour :]))):
            for index, reading in enumerate(self._job.readings):
                if reading.over_step != "last" or row[index] == 0:
                    row[index] = later[index]

    def outputs(self) -> list[float]:
        outputs = []
        for reading, column in zip(self._job.readings, zip(*self._rows, strict=True), strict=True):
            if reading.over_step == "last":
                outputs.append(column[-1])
            elif reading.over_step == "mean":
                outputs.append(sum(column) / len(column))
            elif reading.over_step == "power":
                outputs.append(sum(column) / (len(column) * 3600 / self._timesteps_an_hour))
            else:
                outputs.append(sum(column))
        return outputs

    def fork(self) -> object:
        self._open_files = self._open_files or _open_files(self._folder)
        offsets = {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in self._open_files}
        if not self._connection.fork():
            return REPLIES_LATER
        # A fork shares its place in each open file with its parent, and EnergyPlus reads weather day by day.
        for descriptor, path in self._open_files.items():
            if path.suffix == ".epw":
                own = os.open(path, os.O_RDONLY)
                os.lseek(own, offsets[descriptor], os.SEEK_SET)
            elif path.name == "eplusout.err":
                own = os.memfd_create(path.name)
                os.dup2(own, self._error_descriptor)  # this one stays open when EnergyPlus closes its own
                self._error_file = Path(f"/proc/self/fd/{self._error_descriptor}")
            else:
                own = os.open(os.devnull, os.O_RDWR)
            os.dup2(own, descriptor)
            os.close(own)
        return REPLIES_LATER


def _open_files(folder: Path) -> dict[int, Path]:
    paths = {int(link.name): link.resolve() for link in list(Path("/proc/self/fd").iterdir())}
    return {descriptor: path for descriptor, path in paths.items() if path.parent == folder}


def _fail(connection: Connection, error: Exception) -> NoReturn:
    """The error may be that the parent has closed the connection."""
    with suppress(ConnectionError):
        connection.send(Reply(None, as_cosim_error(error)))
    os._exit(1)


def main(connection: Connection) -> None:
    """This process only makes the first fork, and stays until the last one has ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then collects the children that end
    if sys.platform == "linux":
        # A fork that outlives its parent becomes our child. In a container, nothing else may collect it.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    connection.receive()  # the call of `fork`
    if connection.fork():
        try:
            Simulator(connection, *connection.receive()).run()
        except Exception as error:
            _fail(connection, error)
    else:
        with suppress(ChildProcessError):
            os.wait()  # with SIGCHLD ignored, this ends when no child is left
    os._exit(0)  # freeing EnergyPlus's memory piece by piece takes long
