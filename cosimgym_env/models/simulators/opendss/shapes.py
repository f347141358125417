"""Load, temperature and price shapes, which hold their mean over each step.

OpenDSS would take the one point that is nearest to the step's end. So each shape is cut down to one point,
which is set before each solution.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.models.simulators.opendss.elements import doubles, each_enabled, numbers
from cosimgym_env.models.simulators.opendss.shape_table import ShapeTable

if TYPE_CHECKING:
    from opendssdirect.OpenDSSDirect import OpenDSSDirect

#: The other classes of shapes, each with the property that holds its values.
_OTHER_SHAPES = {"TShape": "temp", "PriceShape": "price"}
_WITH_SHAPES = ("Load", "Generator", "PVSystem", "Storage", "Vsource", "Isource", "IndMach012")
#: Without a yearly shape, these run flat in the yearly mode, whereas the others follow their daily one.
_FLAT_WITHOUT_YEARLY = ("Generator", "Vsource", "Isource", "IndMach012")
#: The shapes that an element reads `DutyStart` hours ahead.
_SHIFTED = {"Generator": ("duty",), "PVSystem": ("duty", "yearly")}


@dataclass(frozen=True)
class _LoadShape:
    """`rows` of `points` hold its active and, if it has one, its reactive part."""

    points: FloatArray
    table: int
    rows: slice
    interval: float
    hours: FloatArray
    is_actual: bool


class ShapeData:
    """The shapes of a circuit, copied out of OpenDSS. All models that run the same script share them."""

    def __init__(self, dss: "OpenDSSDirect") -> None:
        self.tables: list[ShapeTable] = []
        self.load_shapes: dict[str, _LoadShape] = {}
        alike: dict[tuple[int, float, bytes, bool], dict[str, tuple[FloatArray, bool]]] = {}
        for shape in dss.LoadShape:
            if not (count := shape.Npts()):
                continue
            name, interval = shape.Name(), shape.HrInterval()
            hours = doubles(dss, "LoadShapes_Get_TimeArray") if interval == 0 else np.empty(0)
            active, reactive = (doubles(dss, f"LoadShapes_Get_{part}mult") for part in "PQ")
            has_reactive = len(reactive) == count and (count > 1 or reactive.any())
            if len(active) == count:
                is_interpolated = dss.Properties.Value("Interpolation").lower() != "edge"
                parts = np.array([active, reactive] if has_reactive else [active])
                timing = count, interval, hours.tobytes(), is_interpolated
                alike.setdefault(timing, {})[name] = parts, shape.UseActual()
        for (_, interval, times, is_interpolated), shapes in alike.items():
            points, hours = np.vstack([parts for parts, _ in shapes.values()]), np.frombuffer(times)
            end = 0
            for name, (parts, is_actual) in shapes.items():
                rows = slice(end, end := end + len(parts))
                self.load_shapes[name] = _LoadShape(
                    points, len(self.tables), rows, interval, hours, is_actual
                )
            self.tables.append(ShapeTable.of(points, interval, hours, is_interpolated))
        #: By the command that sets a shape's one point.
        self.others: dict[str, ShapeTable] = {}
        for kind, key in _OTHER_SHAPES.items():
            dss.Circuit.SetActiveClass(kind)
            for name in dss.ActiveClass.AllNames() if dss.ActiveClass.Count() else []:
                values, spacing, hours = (_ask(dss, f"{kind}.{name}.{p}") for p in (key, "interval", "hour"))
                if len(values):
                    table = ShapeTable.of(values[None], spacing[0], hours, is_interpolated=True)
                    self.others[f"Edit {kind}.{name} npts=1 {key}="] = table

    def fill(self, dss: "OpenDSSDirect", name: str) -> None:
        """Give the active load shape all points of the one with this name, without a copy."""
        if shape := self.load_shapes.get(name):
            dss.LoadShape.HrInterval(shape.interval)
            _point_to(dss, shape.points[shape.rows], shape.hours)

    def are_yearly(self, dss: "OpenDSSDirect") -> bool:
        """Whether the script gives any element a yearly shape."""
        read = dss.Properties.Value
        for kind in _WITH_SHAPES:
            for _ in each_enabled(dss, kind):
                shape = self.load_shapes.get(yearly := read("yearly"))
                if shape is None or (yearly == read("daily") and self.tables[shape.table].edges[-1] <= DAY):
                    continue
                # A load reports its first daily shape as its yearly one too. This lists only what was set.
                if '"Yearly"' in dss.Element.ToJSON():
                    return True
        return False


class Shapes:
    """Drives the shapes of a newly loaded circuit. OpenDSS reads this object's memory, so keep it alive."""

    def __init__(self, dss: "OpenDSSDirect", data: ShapeData) -> None:
        self._dss, self._data = dss, data
        #: Each table, the seconds by which it is read ahead, and its present values.
        self._tables = [(table, 0.0, np.zeros((len(table.values), 1))) for table in data.tables]
        self._actual: list[FloatArray] = []
        for kind, keys in _SHIFTED.items():
            for name in each_enabled(dss, kind):
                self._shift(f"{kind}.{name}", keys)
        for kind in _FLAT_WITHOUT_YEARLY:
            for _ in each_enabled(dss, kind):
                if not dss.Properties.Value("yearly") and (daily := dss.Properties.Value("daily")):
                    dss.Properties.Value("yearly", daily)
        for name, shape in data.load_shapes.items():
            dss.LoadShape.Name(name)
            self._drive(shape, self._tables[shape.table][2][shape.rows])

    def apply(self, local: float, dt: float, origin: float) -> None:
        for table, ahead, present in self._tables:
            present[:, 0] = table.mean(local + ahead, dt, origin)
        for command, table in self._data.others.items():
            self._dss.Text.Command(f"{command}[{table.mean(local, dt, origin)[0]:.17g}]")

    def scale_actual(self, factor: float) -> None:
        """Multiply the present values of the shapes that are in kW, which the circuit's multipliers spare."""
        for present in self._actual:
            present *= factor

    def _drive(self, shape: _LoadShape, present: FloatArray) -> None:
        _point_to(self._dss, present, np.empty(0))
        if shape.is_actual:
            self._actual.append(present)

    def _shift(self, element: str, keys: tuple[str, ...]) -> None:
        dss = self._dss
        ahead = 3600 * float(dss.Properties.Value("DutyStart"))
        for name, key in [(dss.Properties.Value(key), key) for key in keys if ahead]:
            if shape := self._data.load_shapes.get(name):
                table, own = self._data.tables[shape.table], f"cosimgym_shifted_{len(self._tables)}"
                present = np.zeros((len(table.values[shape.rows]), 1))
                self._tables.append((replace(table, values=table.values[shape.rows]), ahead, present))
                dss.Text.Command(f"New LoadShape.{own}")
                dss.Text.Command(f"Edit {element} {key}={own}")
                dss.LoadShape.Name(own)
                dss.LoadShape.UseActual(shape.is_actual)
                self._drive(shape, present)


def _ask(dss: "OpenDSSDirect", name: str) -> FloatArray:
    dss.Text.Command(f"? {name}")
    return numbers(dss.Text.Result())


def _point_to(dss: "OpenDSSDirect", parts: FloatArray, hours: FloatArray) -> None:
    """Let the active load shape read these arrays."""

    def address(array: FloatArray) -> Any:
        return dss.dss_ffi.cast("void *", array.ctypes.data if array.size else 0)

    pointers = address(hours), address(parts[0]), address(parts[1:])
    dss.dss_lib.LoadShapes_Set_Points(parts.shape[1], *pointers, True, False, 1)
