"""The federation as SVG: a column for each stage, and an arrow for what one federate reads from another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from cosimgym_env.plan.data import AGENT, Link, Plan
from cosimgym_env.plan.describe import duration, imperfections, lag

#: The colour and dashes of each kind of arrow.
_STYLES = {
    "same_step": ("#475569", "none"),
    "next_step": ("#c2571a", "6 4"),
    "iterate": ("#7c3aed", "10 3 2 3"),
    "delay, loss or noise": ("#be185d", "2 2"),
    "reward or terminate": ("#2e7d4f", "1.5 3.5"),
}
_MARGIN, _HEADER, _GAP, _BEND, _LETTER, _LABEL_HEIGHT = 16, 34, 14, 34, 6.6, 14
#: Between the ends of arrows on a box. It is more than a head is wide, so no head touches another line.
_END_GAP = 13
#: Columns stand so far apart that no arrow rises more than this for each pixel that it goes sideways.
_STEEPEST = 2.5


class _Read(NamedTuple):
    """A link with its reader, the reader's input, and the kind of its arrow."""

    link: Link
    reader: str
    key: str
    kind: str

    @property
    def port(self) -> str:
        return self.key if self.link.source == AGENT else self.link.port


@dataclass(eq=False)
class _Cell:
    """Room in a column, for a federate or for an arrow that passes. Odd columns lie between stages."""

    column: int
    width: float
    height: float
    x: float = 0.0
    y: float = 0.0
    neighbours: list["_Cell"] = field(default_factory=list)


@dataclass(eq=False)
class _Arrow:
    """The ports that one federate reads from another. `cells` go from the source's to the reader's."""

    kind: str
    ports: list[str]
    lag: str
    imperfections: str
    cells: list[_Cell]

    @property
    def label(self) -> str:
        shown = ", ".join(self.ports[:2])
        more = f" and {len(self.ports) - 2} more" if len(self.ports) > 2 else ""
        return f"{shown}{more}{self.remark}"

    @property
    def remark(self) -> str:
        said = ", ".join(filter(None, (self.lag and f"lag {self.lag}", self.imperfections)))
        return said and f" ({said})"

    @property
    def style(self) -> str:
        """An imperfect link that iterates keeps that style, since it closes a loop."""
        return "delay, loss or noise" if self.imperfections and self.kind != "iterate" else self.kind


def federation_svg(plan: Plan) -> str:
    captions = {name: _caption(plan, name) for name in plan.federates}
    boxes = {
        name: _Cell(2 * each.stage, max(len(name) * 8.2, len(captions[name]) * _LETTER, 56) + 24, 46)
        for name, each in plan.federates.items()
    }
    arrows = [
        _route(_Arrow(kind, list(ports), late, imperfect, [boxes[source], boxes[reader]]))
        for (source, reader, kind, late, imperfect), ports in _grouped(plan).items()
    ]
    width, height = _place([*boxes.values(), *(cell for arrow in arrows for cell in arrow.cells[1:-1])])
    legend = [style for style in _STYLES if any(arrow.style == style for arrow in arrows)]
    *lefts, right = accumulate((len(style) * _LETTER + 54 for style in legend), initial=float(_MARGIN))
    width, height = max(width, right, 440), height + 40

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width:.0f} {height:.0f}")
    svg.attrib |= {"width": f"{width:.0f}", "role": "img", "font-family": "system-ui, sans-serif"}
    svg.set("style", "max-width: 100%; height: auto")
    _add(svg, "title", f"The federation of {plan.name}")
    _add(svg, "rect", width="100%", height="100%", fill="white")
    for column, x in {box.column: box.x for box in boxes.values()}.items():
        _text(svg, f"stage {column // 2}", x, _MARGIN + 8, "#64748b")
    ends = _ends(arrows)
    for arrow in arrows:
        _draw_arrow(svg, arrow, ends[arrow, 0], ends[arrow, -1])
    for name, box in boxes.items():
        fill, ink = ("#2563a8", "white") if name == AGENT else ("#eef3f9", "#0f172a")
        corner = {"x": box.x - box.width / 2, "y": box.y - box.height / 2}
        _add(
            svg, "rect", None, **corner, width=box.width, height=box.height, rx=7, fill=fill, stroke="#2563a8"
        )
        _text(svg, name, box.x, box.y - 3, ink, size=13).set("font-weight", "600")
        _text(svg, captions[name], box.x, box.y + 13, ink)
    for x, style in zip(lefts, legend, strict=True):
        y = height - _MARGIN
        _line(svg, f"M{x:.1f} {y - 4:.1f}h28", style)
        _text(svg, style, x + 34, y, _STYLES[style][0]).set("text-anchor", "start")
    return tostring(svg, "unicode")


def link_rows(plan: Plan) -> list[list[str]]:
    """The links of the drawing as a table, with its heading."""
    assert plan.agent
    uses = {each.link: "observation" for each in plan.agent.observations}
    uses |= {each.link: "terminate" for each in plan.agent.conditions}
    terms = (*plan.agent.terms, *plan.agent.constraints)
    uses |= {key: f"term {term.name}" for term in terms for key in term.topics.values()}
    rows = [["from", "to", "kind", "lag", "remarks"]]
    for link, reader, key, kind in _reads(plan):
        instance = "" if link.reader_instance is None else f".{link.reader_instance}"
        remarks = [f"over the last {duration(plan, link.span)}"] * bool(link.span) + imperfections(plan, link)
        rows.append(
            [
                "agent: action" if link.source == AGENT else link.topic,
                f"agent: {uses[key]}" if reader == AGENT else f"{reader}{instance}/{key}",
                kind,
                duration(plan, ticks) if (ticks := lag(plan, link)) else "none",
                ", ".join(remarks),
            ]
        )
    return rows


def _caption(plan: Plan, name: str) -> str:
    federate = plan.federates[name]
    period = f"every {duration(plan, federate.period)}"
    return f"{federate.n_instances:,} instances, {period}" if federate.n_instances > 1 else period


def _reads(plan: Plan) -> Iterator[_Read]:
    observed = {each.link for each in plan.agent.observations} if plan.agent else set()
    only_recorded = set(plan.agent.recorded.values()) if plan.agent else set()
    for reader, federate in plan.federates.items():
        for key, links in federate.links.items():
            if reader == AGENT and key in only_recorded:
                continue
            for link in links:
                kind = "reward or terminate" if reader == AGENT and key not in observed else link.causality
                yield _Read(link, reader, key, kind)


def _grouped(plan: Plan) -> dict[tuple[str, ...], dict[str, None]]:
    """The ports that go from a source to a reader, for each kind of arrow, lag and set of imperfections."""
    ports: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for read in _reads(plan):
        link = read.link
        ticks = lag(plan, link) if link.causality == "next_step" else 0
        late, imperfect = duration(plan, ticks) if ticks else "", ", ".join(imperfections(plan, link))
        ports[link.source, read.reader, read.kind, late, imperfect][read.port] = None
    return ports


def _route(arrow: _Arrow) -> _Arrow:
    """A cell in each column on the way keeps the arrow clear of boxes. The first one holds the label."""
    source, reader = arrow.cells
    direction = 1 if reader.column > source.column else -1
    columns = range(source.column + direction, reader.column, direction) or [source.column + 1]
    arrow.cells[1:1] = [_Cell(column, 0, 2) for column in columns]
    arrow.cells[1].width, arrow.cells[1].height = len(arrow.label) * _LETTER + 8, _LABEL_HEIGHT
    for one, other in pairwise(arrow.cells):
        one.neighbours.append(other)
        other.neighbours.append(one)
    return arrow


def _place(cells: list[_Cell]) -> tuple[float, float]:
    """In passes from both sides, sort each column by where its neighbours are. Gives the width and height."""
    by_column = defaultdict(list)
    for cell in cells:
        if cell.height > _LABEL_HEIGHT:  # a federate's box grows with the arrows that end on it
            left = sum(each.column < cell.column for each in cell.neighbours)
            cell.height = max(cell.height, _END_GAP * (1 + max(left, len(cell.neighbours) - left)))
        by_column[cell.column].append(cell)
    columns = [by_column[column] for column in sorted(by_column)]
    for column in columns:
        _stack(column, [0.0] * len(column))
    for side in (-1, 1, -1, 1, -1, 0, 0):
        for column in reversed(columns) if side == 1 else columns:
            _stack(column, [_neighbours_height(cell, side) for cell in column])
    top = min(cell.y - cell.height / 2 for cell in cells) - _MARGIN - _HEADER
    for cell in cells:
        cell.y -= top
    right = float(_MARGIN - _BEND)
    for column in columns:
        rises = [
            abs(cell.y - each.y) for cell in column for each in cell.neighbours if each.column < cell.column
        ]
        width = max(cell.width for cell in column)
        right += max(_BEND, max(rises, default=0) / _STEEPEST) + width
        for cell in column:
            cell.x, cell.width = right - width / 2, width
    return right + _MARGIN, max(cell.y + cell.height / 2 for cell in cells)


def _neighbours_height(cell: _Cell, side: int) -> float:
    """The mean height of its neighbours to the left (-1), to the right (1) or on both sides (0)."""
    return fmean([each.y for each in cell.neighbours if each.column - cell.column != -side] or [cell.y])


def _stack(column: list[_Cell], targets: list[float]) -> None:
    """Put the cells as near to those heights as they can be without touching."""
    runs: list[tuple[float, int]] = []  # of cells that push each other: their mean shift, and their number
    ordered = sorted(zip(targets, column, strict=True), key=lambda pair: pair[0])
    bottom = 0.0
    for target, cell in ordered:
        cell.y, bottom = bottom + cell.height / 2, bottom + cell.height + _GAP
        shift, size = target - cell.y, 1
        while runs and runs[-1][0] > shift:
            earlier, more = runs.pop()
            shift, size = (shift * size + earlier * more) / (size + more), size + more
        runs.append((shift, size))
    for (_, cell), shift in zip(ordered, (shift for shift, size in runs for _ in range(size)), strict=True):
        cell.y += shift


def _ends(arrows: list[_Arrow]) -> dict[tuple[_Arrow, int], tuple[float, float]]:
    """Where each arrow leaves (0) and arrives (-1), spread along the side of the box."""
    sides = defaultdict(list)
    for arrow in arrows:
        for end, inner in ((0, 1), (-1, -2)):
            box, near = arrow.cells[end], arrow.cells[inner]
            sides[box, near.column - box.column].append((near.y, arrow, end))
    return {
        (arrow, end): (box.x + side * box.width / 2, box.y + box.height * ((n + 1) / (len(ends) + 1) - 0.5))
        for (box, side), ends in sides.items()
        for n, (_, arrow, end) in enumerate(sorted(ends, key=lambda each: each[0]))
    }


def _draw_arrow(svg: Element, arrow: _Arrow, start: tuple[float, float], end: tuple[float, float]) -> None:
    label, colour = arrow.cells[1], _STYLES[arrow.style][0]
    leaves, arrives = (1 if label.x > start[0] else -1), (1 if end[0] > arrow.cells[-2].x else -1)
    points = [start]
    for cell in arrow.cells[1:-1]:
        points += [(cell.x - leaves * cell.width / 2, cell.y), (cell.x + arrives * cell.width / 2, cell.y)]
    points.append((end[0] - arrives * 7, end[1]))
    path = f"M{start[0]:.1f} {start[1]:.1f}" + "".join(
        f"C{(x0 + x1) / 2:.1f} {y0:.1f} {(x0 + x1) / 2:.1f} {y1:.1f} {x1:.1f} {y1:.1f}"
        for (x0, y0), (x1, y1) in pairwise(points)
    )
    # A white edge breaks the lines below, so two that cross do not seem to join.
    _add(svg, "path", d=path, fill="none", stroke="white", stroke_width=5)
    group = _add(svg, "g")
    _add(group, "title", f"{arrow.kind}: {', '.join(arrow.ports)}{arrow.remark}")
    _line(group, path, arrow.style)
    _add(group, "circle", cx=start[0], cy=start[1], r=3.5, fill=colour)
    heads = [(end, arrives)] + [(points[2], arrives)] * (leaves == arrives)
    for (x, y), direction in heads:
        _add(group, "path", d=f"M{x:.1f} {y:.1f}l{-8 * direction} -3.5v7z", fill=colour)
    _text(group, arrow.label, label.x, label.y + (-5 if leaves == arrives else 4), colour)


def _line(parent: Element, path: str, style: str) -> None:
    colour, dashes = _STYLES[style]
    _add(parent, "path", d=path, fill="none", stroke=colour, stroke_width=1.4, stroke_dasharray=dashes)


def _text(parent: Element, text: str, x: float, y: float, colour: str, size: int = 11) -> Element:
    return _add(parent, "text", text, x=x, y=y, fill=colour, font_size=size, text_anchor="middle")


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
    # XML has no way to write most control characters.
    element.text = text and "".join(each if each.isprintable() else " " for each in text)
    return element
