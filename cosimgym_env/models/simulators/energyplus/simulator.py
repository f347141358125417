"""What runs in the processes of EnergyPlus. Between two zone timesteps, it answers calls from the model.

A process can be forked safely only while it has one thread, so this must not import NumPy.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import cycle
from math import nan
from pathlib import Path
from typing import Any, NoReturn

from cosimgym_env.errors import CosimError
from cosimgym_env.models.simulators.energyplus.actuation import Actuation, checked
from cosimgym_env.models.simulators.energyplus.messages import Messages
from cosimgym_env.models.simulators.energyplus.process import AIR_LOOP, NODE, NODE_FLOW, NODE_TEMPERATURE, Job
from cosimgym_env.processes.connection import REPLIES_LATER, Connection, Reply, as_cosim_error

_RUN_PERIOD = 3  # what kind_of_sim gives outside sizing and design days
_NO_SETPOINT = -999.0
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
        self._messages = Messages()
        self._offered: dict[str, Any] = {}
        self._actuation: Actuation | None = None
        self._is_in_iterations = False
        self._timesteps_an_hour = 0
        self._timestep = 0  # how many the run period has finished
        self._pause_at = 0
        self._readers: list[tuple[Callable[[ctypes.c_void_p, int], float], int]] = []
        #: By the index of a reading, its sum or mean over the HVAC timesteps of this zone timestep.
        self._hvac_values: dict[int, float] = {}
        self._hvac_timesteps = 0
        #: The readings of the latest timesteps, as many as a step has.
        self._rows: deque[list[float]] = deque(maxlen=job.timesteps_a_step)

    def run(self) -> None:
        runtime, state, job = self._api.runtime, self._state, self._job
        runtime.set_console_output_status(state, False)
        self._api.functional.callback_error(state, self._messages.add)
        if job.describe:
            self._call_at("end_zone_timestep_after_zone_reporting", self._stop_once_set_up)
        else:
            self._call_at("after_new_environment_warmup_complete", self._begin_run_period)
            self._call_at("end_zone_timestep_after_zone_reporting", self._end_timestep)
        if any(drive.names[0] in (NODE, AIR_LOOP) for drive in job.actuators):
            self._call_at("after_predictor_after_hvac_managers", self._after_managers)
        if job.managers:
            for variable in (NODE_TEMPERATURE, NODE_FLOW):
                self._exchange.request_variable(state, variable, "*")
        if any(reading.in_hvac_timesteps for reading in job.readings):
            self._call_at("end_system_timestep_after_hvac_reporting", self._end_hvac_timestep)
        weather, building = self._folder / "in.epw", self._folder / f"in{job.suffix}"
        weather.write_bytes(job.weather)
        building.write_bytes(job.building)
        for name, content in job.data_files:
            (self._folder / name).write_bytes(content)
        if job.needs_expanding:
            building = self._expand_objects()
        os.chdir(job.folder)  # where any other files that the building names are looked for
        failed = runtime.run_energyplus(state, ["-d", str(self._folder), "-w", str(weather), str(building)])
        # An actuator may yet give the missing setpoints, so those are part of the description.
        if failed and not (self._offered and self._messages.open_setpoints):
            version = self._api.functional.ep_version()
            raise CosimError(
                f"EnergyPlus {version.ep_version_major}.{version.ep_version_minor} stopped with an error:\n"
                f"{self._messages.errors()}"
            )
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
        if not self._is_set_up() or self._offered:
            return
        listed = self._listed("Actuator")
        actuators = {(component, control, key): "".join(units) for component, control, key, *units in listed}
        # Asking for a handle would count as setting the setpoint. Handles are the places in this list.
        unset = [
            (component, control, key)
            for handle, (component, control, key, *_) in enumerate(listed, 1)
            if component.upper() == NODE
            and self._exchange.get_actuator_value(self._state, handle) == _NO_SETPOINT
        ]
        count = self._exchange.num_time_steps_in_hour(self._state)
        self._offered = {"timesteps_an_hour": count, "actuators": actuators, "unset": unset}
        # EnergyPlus deletes this file if it stops before any results, but its head names all keys.
        os.link(self._folder / "eplusout.eso", self._folder / "kept.eso")
        self._api.api.stopSimulation(ctypes.c_void_p(self._state))  # 23.1 has no Python wrapper for it

    def _listed(self, kind: str) -> list[list[str]]:
        """The API's list as text, since versions before 23.2 have no other."""
        text = self._exchange.list_available_api_data_csv(self._state).decode("utf-8", "replace")
        return [line.rstrip(";").split(",")[1:] for line in text.splitlines() if line.startswith(f"{kind},")]

    def _contents(self) -> dict[str, Any]:
        files = {"variables": "eplusout.rdd", "meters": "eplusout.mdd", "requests": "kept.eso"}
        texts = {key: (self._folder / name).read_text("utf-8", "replace") for key, name in files.items()}
        expanded = (self._folder / "expanded.idf").read_bytes() if self._job.needs_expanding else None
        return self._offered | texts | {"open": self._messages.open_setpoints, "expanded": expanded}

    def _connect(self) -> None:
        exchange, state = self._exchange, self._state
        self._timesteps_an_hour = exchange.num_time_steps_in_hour(state)
        self._actuation = Actuation(self._api, state, self._job)
        self._actuation.set([nan] * len(self._job.actuators))
        for index, reading in enumerate(self._job.readings):
            # These are the C functions. Their Python wrappers take longer than they do.
            if reading.key is None:
                reader = self._api.api.getMeterValue, checked(self._meter_handle(reading.name), reading.name)
            else:
                handle = exchange.get_variable_handle(state, reading.name, reading.key)
                reader = self._api.api.getVariableValue, checked(handle, reading.name, reading.key)
            self._readers.append(reader)
            if reading.in_hvac_timesteps:
                self._hvac_values[index] = 0.0

    def _meter_handle(self, name: str) -> int:
        handle = self._exchange.get_meter_handle(self._state, name)
        # The API takes the index 0 for "not found", so it denies the first meter, often Electricity:Facility.
        return 0 if handle < 0 and name == self._listed("OutputMeter")[0][0] else handle

    def _begin_run_period(self) -> None:
        if self._is_set_up():
            self._pause([])

    def _after_managers(self) -> None:
        if self._actuation:
            self._actuation.after_managers()

    def _end_hvac_timestep(self) -> None:
        self._hvac_timesteps += 1  # those of one zone timestep are equally long
        for index, so_far in self._hvac_values.items():
            read, handle = self._readers[index]
            value = read(self._state, handle)
            is_summed = self._job.readings[index].over_step == "sum"
            self._hvac_values[index] += value if is_summed else (value - so_far) / self._hvac_timesteps

    def _end_timestep(self) -> None:
        self._hvac_timesteps = 0
        if not self._actuation:
            if self._is_set_up():
                self._connect()
            return
        row = [read(self._state, handle) for read, handle in self._readers]
        for index, total in self._hvac_values.items():
            row[index], self._hvac_values[index] = total, 0.0
        self._rows.append(row)
        if self._pause_at == 0:  # it is warming up
            return
        self._actuation.check()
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
        is_repeated = self._job.repeats_february_28 and (due.month, due.day) == (2, 29)
        if (month, day + is_repeated, weekday) != (due.month, due.day, due.weekday()):
            raise CosimError(
                f"on {due:%A, %Y-%m-%d}, EnergyPlus is at month {month}, day {day}, weekday {weekday + 1}. "
                "Check that the weather file has every day from start_time to end_time."
            )

    def _pause(self, outputs: list[float]) -> None:
        """Reply to the call that has led here, and answer further ones until one is `advance`."""
        if self._messages.shared_actuators & {drive.names for drive in self._job.actuators}:
            raise CosimError(
                "a Python plugin of the building uses one of the `actuators` too, and would override it. "
                "Remove it from the plugin, or use another actuator."
            )
        self._connection.send(Reply((outputs, self._messages.take_new())))
        while self._timestep == self._pause_at:
            self._connection.answer(self)

    def advance(self, timesteps: int, values: list[float]) -> object:
        """Simulate with these actuator values. The reply is the `outputs`, and any new severe errors."""
        assert self._actuation
        self._pause_at = self._timestep + timesteps
        self._actuation.set(values)
        # A callback there makes EnergyPlus iterate more often, so it must not touch the uncontrolled run.
        if not self._is_in_iterations and self._actuation.has_plant_component():
            self._call_at("inside_system_iteration_loop", self._actuation.in_iteration)
            self._is_in_iterations = True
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
