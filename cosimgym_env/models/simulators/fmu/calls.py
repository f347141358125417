"""The FMI calls that are made without FMPy's helpers: getting and setting values."""

from collections.abc import Iterable, Mapping
from ctypes import c_uint
from typing import Any

from cosimgym_env.model_api import Values, require
from cosimgym_env.models.simulators.fmu.variables import Variable


class VariableGroup:
    """Variables of one FMI type, which one call gets or sets.

    It keeps its C arrays, since FMPy's getReal and the like take longer to build them than to make the call.
    """

    def __init__(self, fmu: Any, fmi: int, variables: list[Variable]) -> None:
        fmi_type, types = variables[0].fmi_type, require(f"fmpy.fmi{fmi}", "fmu")
        length = sum(1 if each.port.size is None else each.port.size for each in variables)
        references = (c_uint * len(variables))(*(each.reference for each in variables))
        self._buffer = (getattr(types, f"fmi{fmi}{fmi_type}") * length)()
        self._arguments = [references, len(variables), self._buffer]
        if fmi == 3:
            self._arguments.append(length)
        self._get = getattr(fmu, f"fmi{fmi}Get{fmi_type}")
        self._set = getattr(fmu, f"fmi{fmi}Set{fmi_type}")
        self._variables = variables
        self._are_numbers = fmi_type != "String" and all(each.port.size is None for each in variables)
        self._to_fmi = [(index, each.name, each.to_fmi) for index, each in enumerate(variables)]
        self._from_fmi = [(index, each.name, each.from_fmi) for index, each in enumerate(variables)]

    def write(self, component: int, values: Mapping[str, Any]) -> None:
        buffer = self._buffer
        if self._are_numbers:
            for index, name, to_fmi in self._to_fmi:
                buffer[index] = to_fmi(values[name])
        else:
            buffer[:] = [element for each in self._variables for element in each.encode(values[each.name])]
        self._set(component, *self._arguments)

    def read_into(self, component: int, values: Values) -> None:
        self._get(component, *self._arguments)
        buffer = self._buffer
        if self._are_numbers:
            for index, name, from_fmi in self._from_fmi:
                values[name] = from_fmi(buffer[index])
        else:
            elements = iter(buffer[:])
            values.update((each.name, each.decode(elements)) for each in self._variables)


def group_by_type(fmu: Any, fmi: int, variables: Iterable[Variable]) -> list[VariableGroup]:
    by_type: dict[str, list[Variable]] = {}
    for variable in variables:
        by_type.setdefault(variable.fmi_type, []).append(variable)
    return [VariableGroup(fmu, fmi, each) for each in by_type.values()]
