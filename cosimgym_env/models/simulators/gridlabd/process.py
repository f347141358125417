"""Our end of a process that runs GridLAB-D. simulator.py is the other.

GridLAB-D can load only one file in the life of a process, so each episode needs a new one.
"""

import re
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.gridlabd import simulator
from cosimgym_env.processes.python import start_python


class Process:
    """GridLAB-D, with a temporary folder for the files that it writes.

    `zone` is for a file that names no time zone, and `zone_rules` extend GridLAB-D's table of zones.
    """

    def __init__(self, zone: str, zone_rules: str = "") -> None:
        if find_spec("gridlabd") is None:  # importing it here would change this process's environment
            require("gridlabd", "gridlabd")
        if sys.platform != "linux":
            raise CosimError("the model gridlabd runs only on Linux")
        folder = tempfile.mkdtemp(prefix="cosimgym-gridlabd-")
        self._process = start_python(
            "GridLAB-D",
            simulator.__name__,
            is_bare=True,
            environment={"TZ": zone},
            temporary_folder=folder,
        )
        self._process.send((Path(folder), zone_rules))

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the `Simulator`. A refusal ends the process, and comes with GridLAB-D's errors."""
        try:
            return self._process.call(method, *arguments)
        except simulator.Refusal as refusal:
            self.close()  # all of its output has then arrived
            lines = [line.strip() for line in self._process.child.last_lines]
            errors = [line for line in lines if line and not re.match("WARNING|Processing", line)]
            raise CosimError("\n    ".join([f"GridLAB-D: {refusal}", *errors])) from None

    def close(self) -> None:
        self._process.close()
