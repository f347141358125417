"""What runs in the child process of one GridLAB-D simulation: it answers calls of the methods of `Simulator`.

It imports little, since each reset starts such a process.
"""

import ctypes
import os
import re
from cmath import phase
from collections.abc import Callable
from math import degrees
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.processes.connection import Connection

#: The name of an object, that of its property, and the key of the property's reader in `_READERS`.
Address = tuple[str, str, str]
#: The value of a property. A boolean is an int.
Value = int | float | complex | str


def _complex(text: str) -> complex:
    return complex(text.split()[0])


_READERS: dict[str, Callable[[str], Value]] = {
    "double": lambda text: float(text.split()[0]),
    "integer": lambda text: int(text.split()[0]),
    "boolean": lambda text: text == "TRUE",
    "string": str,
    "complex": _complex,
    "real": lambda text: _complex(text).real,
    "imag": lambda text: _complex(text).imag,
    "mag": lambda text: abs(_complex(text)),
    "ang": lambda text: degrees(phase(_complex(text))),
    "arg": lambda text: phase(_complex(text)),
}
_SETTINGS = {
    "double_format": "%+.17g",
    "complex_format": "%+.17g%+.17g%c",
    "complex_output_format": "RECT",
    "threadcount": "1",  # with more, random numbers depend on timing
    "run_realtime": "0",
}
#: The properties that name a file or ask for one, for each class that writes one.
_WRITERS = {
    **dict.fromkeys(("recorder", "multi_recorder"), ("file", "multifile")),
    **dict.fromkeys(("group_recorder", "collector"), ("file",)),
    **dict.fromkeys(("histogram", "metrics_collector_writer"), ("filename",)),
    **dict.fromkeys(("voltdump", "currdump", "billdump", "impedance_dump"), ("filename",)),
    **dict.fromkeys(("fault_check", "restoration"), ("output_filename",)),
    "violation_recorder": ("file", "summary"),
    "jsondump": ("filename_dump_system", "filename_dump_reliability"),
    "metrics": ("report_file",),
    "house": ("dump_house_initialization_parameters",),
}
#: These files cannot be written to another folder.
_SWITCHED_OFF = {"multifile": "", "dump_house_initialization_parameters": "FALSE"}
#: For these, no name means no file. For the others, it means a default name in the model's folder.
_OPTIONAL_FILES = ("output_filename", "summary")
_GLOBAL_FILES = ("powerflow::NR_matrix_file", "dumpfile", "checkpoint_file")


class Refusal(CosimError):
    """GridLAB-D could not do something. Its own messages say why."""


class Core:
    """The main loop of GridLAB-D's library, one iteration at a time.

    `step` and `step_to` of its Python API run on to the next event, which may lie beyond their target, and
    then turn the clock back. They return before a power flow has converged, and an input that is set between
    them acts only from the next event on.
    """

    def __init__(self, folder: Path) -> None:
        self._library = library = ctypes.CDLL(str(folder / "libgldapi.so"))
        self._clock = ctypes.c_int64.in_dll(library, "global_clock")
        self._limit = ctypes.c_int64.in_dll(library, "global_step_time")
        self.start = ctypes.c_int64.in_dll(library, "global_starttime")
        self.stop = ctypes.c_int64.in_dll(library, "global_stoptime")
        self._exec_step = library["_Z9exec_stepv"]
        self._next_event = library["_Z13exec_sync_getRSt10shared_ptrI9sync_dataE"]
        self._next_event.restype = ctypes.c_int64
        self._main_events = (ctypes.c_void_p * 2)()  # an empty shared_ptr stands for those of the main loop
        # Unless it is read-only, GridLAB-D takes a core for itself, and locks a table of the whole machine.
        library.sched_init(1)

    @property
    def now(self) -> int:
        return self._clock.value

    @property
    def zone(self) -> str:
        function = self._library.timestamp_current_timezone
        function.restype = ctypes.c_char_p
        return function().decode()

    def parent(self, name: str) -> str:
        """The name of an object's parent, which the Python API does not give."""
        find, text = self._library.object_find_name, ctypes.create_string_buffer(1 << 16)
        find.restype = ctypes.c_void_p
        self._library.object_dump(text, len(text), ctypes.c_void_p(find(name.encode())))
        found = re.search(rb"parent = \S+ \((.*)\)", text.value)
        return found[1].decode() if found else ""

    def initialise(self) -> None:
        self._clock.value = self.start.value
        if not self._library["_Z15run_preparationv"]():
            raise Refusal("the objects could not be initialised")

    def solve_next(self, limit: int) -> None:
        """Go to the next event, or to `limit` if that comes first, and iterate until all objects agree."""
        self._limit.value = limit
        while True:
            self._clock.value -= 1  # exec_step returns after the first iteration that moves the clock
            if not self._exec_step() or (next_event := self._next_event(self._main_events)) < self.now:
                raise Refusal("the simulation failed")
            if self.now > limit:
                raise Refusal("the simulation ran past the end of the step")
            if next_event > self.now:
                return


class Simulator:
    """One model file, from its loading to the end of an episode."""

    def __init__(self, temporary: Path, zone_rules: str) -> None:
        import gridlabd

        folder = Path(gridlabd.__file__).parent
        (temporary / "tzinfo.txt").write_text(f"{(folder / 'share/tzinfo.txt').read_text()}\n{zone_rules}")
        os.environ["GLPATH"] = f"{temporary}{os.pathsep}{os.environ['GLPATH']}"
        gridlabd.DirectGridLabD.set_install_root(str(folder))  # which reads GLPATH again
        self._temporary = temporary
        self._api = gridlabd.DirectGridLabD()
        self._api.set_global("autoclean", "FALSE")
        self._core = Core(folder)
        self._success = gridlabd.GLDErrorCode.SUCCESS
        self._outputs: list[Address] = []
        self._averaged: list[Address] = []

    def load(self, path: Path, seed: int) -> str:
        """Gives the name of the file's time zone."""
        self._api.set_global("randomseed", str(seed))
        self._api.set_working_directory(str(path.parent))
        if self._api.load_glm([path.name]) != self._success:
            raise Refusal("the file could not be loaded")
        for name, value in _SETTINGS.items():
            self._api.set_global(name, value)
        self._redirect_files()
        return self._core.zone

    def _redirect_files(self) -> None:
        for name in _GLOBAL_FILES:
            if self._api.get_global(name):
                self._api.set_global(name, str(self._temporary / name.replace(":", "")))
        for number, (name, kind) in enumerate(self.objects().items()):
            for key in _WRITERS.get(kind, ()):
                if not self.describe([name], key):  # the file has its own class of this name
                    continue
                if key in _SWITCHED_OFF:
                    self._set((name, key, "string"), _SWITCHED_OFF[key])
                elif key not in _OPTIONAL_FILES or self._get((name, key, "string")).strip('"'):
                    self._set((name, key, "string"), str(self._temporary / f"{number}-{key}.csv"))

    def played(self) -> list[tuple[str, str]]:
        """The object and the property that each player sets."""
        found = []
        for name in self._api.get_objects_by_class("player"):
            parent = self._core.parent(name)
            found += [(parent, each.strip()) for each in self._get((name, "property", "string")).split(",")]
        return found

    def objects(self) -> dict[str, str]:
        """The class of each object. One without a name has its number."""
        api = self._api
        return {name: kind for kind in api.get_all_classes() for name in api.get_objects_by_class(kind)}

    def properties(self, name: str) -> list[str]:
        return [each for each in self._api.get_object_properties(name) if not each.startswith("__")]

    def describe(self, names: list[str], property_name: str) -> dict[str, dict[str, Any]]:
        """The type, unit and access of a property, for those of the objects that have it."""
        answers = {name: self._api.get_property_info(name, property_name) for name in names}
        return {name: info for name, (status, info) in answers.items() if status == self._success}

    def begin(
        self,
        start: int,
        duration: int,
        initial: dict[Address, Value],
        outputs: list[Address],
        averaged: list[Address],
    ) -> tuple[list[Any], list[Any]]:
        """Solve the first instant, and give the values of `outputs` and of `averaged`."""
        self._outputs, self._averaged = outputs, averaged
        self._core.start.value, self._core.stop.value = start, start + duration
        for address, value in initial.items():
            self._set(address, value)
        self._core.initialise()
        self._core.solve_next(self._core.now)
        return self.read(outputs), self.read(averaged)

    def step(self, inputs: dict[Address, Value], seconds: int) -> tuple[list[Any], list[Any], list[Address]]:
        """The outputs at the step's end, the means over it, and the inputs that did not keep their values."""
        core, values = self._core, self.read(self._averaged)
        changed = {address: value for address, value in inputs.items() if self._get(address) != value}
        for address, value in changed.items():
            self._set(address, value)
        end, means = core.now + seconds, [0.0] * len(values)
        # The present instant is solved, and a house takes no notice of a second solution of it.
        limit = core.now + 1 if changed else end
        while (before := core.now) < end:
            core.solve_next(limit)
            share = (core.now - before) / seconds
            means = [mean + value * share for mean, value in zip(means, values, strict=True)]
            values, limit = self.read(self._averaged), end
        lost = [address for address, value in inputs.items() if self._get(address) != value]
        return self.read(self._outputs), means, lost

    def try_value(self, address: Address, value: str) -> None:
        """Refuse a keyword that the property does not take, or gives back in another spelling."""
        before = self._get(address)
        self._set(address, value)
        if (after := self._get(address)) != value:
            raise Refusal(f"{address[0]}.{address[1]} is '{after}' when it is set to '{value}'")
        self._set(address, before)

    def read(self, addresses: list[Address]) -> list[Any]:
        return [self._get(address) for address in addresses]

    def _get(self, address: Address) -> Any:
        name, property_name, reader = address
        status, text = self._api.get_property(name, property_name)
        if status != self._success and reader != "string":  # empty text counts as a failure
            raise Refusal(f"{name}.{property_name} could not be read")
        return _READERS[reader](text)

    def _set(self, address: Address, value: Any) -> None:
        name, property_name, reader = address
        if reader in ("real", "imag"):
            whole = self._get((name, property_name, "complex"))
            value = complex(value, whole.imag) if reader == "real" else complex(whole.real, value)
        if isinstance(value, complex):
            text = f"{value.real:+.17g}{value.imag:+.17g}j"
        else:
            text = str(value).upper() if reader == "boolean" else str(value)
        if self._api.set_property(name, property_name, text) != self._success:
            raise Refusal(f"{name}.{property_name} could not be set to {text}")


def main(connection: Connection) -> None:
    connection.serve(Simulator(*connection.receive()))
