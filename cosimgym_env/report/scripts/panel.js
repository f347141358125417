// One plot of an episode: its lines in the span of time that is shown, and their numbers.

const [SHARED_COLOUR, BAND_COLOUR] = ["#808b9c", "#3fa34d"];
// A line has no more points than this, which is about two for each pixel.
const MOST_POINTS = 800;

const currentPlot = (panel) => currentEpisode().plots[data.panels.indexOf(panel)];
const longer = (one, other) => (other.mean[1] > one.mean[1] ? other : one);

function chosenInstance(panel) {
  const chosen = view.instances[panel.size];
  return chosen in currentPlot(panel).names ? chosen : null;
}

function panelTitle(panel) {
  const chosen = chosenInstance(panel);
  if (chosen !== null) return `${panel.title}: instance ${chosen}`;
  return panel.size > 1 ? `${panel.title}: mean and range of ${panel.size.toLocaleString("en")}` : panel.title;
}

// Those of the controllers that are shown, or one for all if they are the same.
function visibleLines(panel) {
  const { lines, isShared } = currentPlot(panel);
  if (isShared) return [{ ...lines.reduce(longer), name: "every controller", colour: SHARED_COLOUR }];
  return lines.map((each, n) => ({ ...each, ...data.controllers[n] })).filter((_, n) => view.shown[n]);
}

const chosenOf = (lines, instance) => lines.instances?.[instance] ?? lines.mean;

// The positions of the values that are in view. A state has one more, at the end.
function inView(panel, isState) {
  const [from, to] = shownSeconds().map((second) => second / panel.interval);
  return [Math.floor(from + 1e-6), Math.ceil(to - 1e-6) + (isState ? 1 : 0)];
}

// The points of a series that are in view. If there are too many, the extremes stay.
function points(panel, reference, isState) {
  const [first, end] = inView(panel, isState);
  const size = Math.max(2, Math.ceil((2 * (inView(panel, true)[1] - first)) / MOST_POINTS));
  const values = series(reference);
  const y = extremes(values, first, end, size);
  // A value that holds until the next one begins is repeated at its end.
  if (!isState && y.length) y.push(y.at(-1));
  const last = Math.min((Math.min(end, values.length) - isState) * panel.interval, currentEpisode().seconds);
  return { x: y.map((_, n) => Math.min((first + (n * size) / 2) * panel.interval, last)), y, isState, size };
}

function line({ x, y, isState }, style, more) {
  return { x, y, mode: "lines", line: { shape: isState ? "linear" : "hv", ...style }, ...more };
}

function area(low, high, colour, { name, edge = 0 }) {
  const style = { color: colour, width: edge };
  const filled = { fill: "tonexty", fillcolor: `${colour}26`, name };
  return [line(low, style, { hoverinfo: "skip" }), line(high, style, { hoverinfo: "skip", ...filled })];
}

// After a zoom in time, a limit that is far from the values would hide how they pass the near one.
function valueRange(values, bands) {
  const limits = (end) => bands.flatMap((band) => band[end]?.y ?? []);
  if (!view.seconds) return rangeOf([...values, limits("low"), limits("high")]);
  const [low, high] = rangeOf(values);
  return rangeOf([...values, limits("low").filter((each) => each > low), limits("high").filter((each) => each < high)]);
}

// A band with one limit reaches to the edge of the plot.
function bandTraces({ low, high }, range) {
  const edge = (other, pick, value) => ({ ...other, y: other.y.map((limit) => pick(limit, value)) });
  const dotted = { color: BAND_COLOUR, width: 1, dash: "dot" };
  return [
    ...area(low ?? edge(high, Math.min, range[0]), high ?? edge(low, Math.max, range[1]), BAND_COLOUR, { name: "band" }),
    ...[low, high].filter(Boolean).map((limit) => line(limit, dotted, { name: "limit" })),
  ];
}

function outsideMarks(panel, lines, instance) {
  const { x, y } = points(panel, lines.marks.instances[instance] ?? lines.marks.furthest, panel.isState);
  const marked = [...y.keys()].filter((n) => y[n] !== null && (panel.isState || n < y.length - 1));
  return {
    x: marked.map((n) => (panel.isState ? x[n] : (x[n] + x[n + 1]) / 2)),
    y: marked.map((n) => y[n]),
    name: `${asText(lines.name)}, outside the band`,
    mode: "markers",
    marker: { color: lines.colour, size: 4 },
    hoverinfo: "skip",
  };
}

// An unseen line, which gives the time to the box that shows the values under the mouse.
function hoverTimes(panel, level) {
  const episode = currentEpisode();
  const { x, size } = points(panel, currentPlot(panel).lines.reduce(longer).mean, panel.isState);
  const near = size > 2 || panel.isThinned ? "near " : "";
  const text = x.map((second) => near + timeText(episode, second));
  return line({ x, y: x.map(() => level) }, { width: 0 }, { text, hovertemplate: "<b>%{text}</b><extra></extra>" });
}

function panelContent(panel, yRange) {
  const [episode, instance, lines] = [currentEpisode(), chosenInstance(panel), visibleLines(panel)];
  const own = (reference) => points(panel, reference, panel.isState);
  const limit = (end) => end && points(panel, chosenOf(end, instance), false);
  const bands = currentPlot(panel).bands.map((band) => ({ low: limit(band.low), high: limit(band.high) }));
  const spreads = lines.filter((each) => instance === null && each.min).map((each) => [own(each.min), own(each.max), each]);
  const values = lines.map((each) => own(chosenOf(each, instance)));
  const marks = lines.filter((each) => each.marks).map((each) => outsideMarks(panel, each, instance));
  const drawn = [...values, ...marks, ...spreads.flatMap(([min, max]) => [min, max])];
  const range = yRange ?? valueRange(drawn.map((each) => each.y), bands);
  return {
    title: `${panelTitle(panel)}, ${timeText(episode, Math.round(shownSeconds()[0] / data.interval) * data.interval)}`,
    traces: [
      ...bands.flatMap((band) => bandTraces(band, range)),
      ...spreads.flatMap(([min, max, { colour, name }]) => area(min, max, colour, { name: `${asText(name)}, range`, edge: 0.5 })),
      ...lines.map((each, n) => {
        const width = values[n].size > 2 ? 1 : 1.6;
        return line(values[n], { color: each.colour, width }, { name: asText(each.name) });
      }),
      ...marks.filter((each) => each.x.length),
      hoverTimes(panel, range[0]),
    ],
    xaxis: timeAxis(episode, shownSeconds()),
    yaxis: { range: [...range] },
  };
}

// Every value that the file has for the span that is shown.
function panelRows(panel) {
  const instance = chosenInstance(panel);
  const columnsOf = (name, lines) =>
    instance === null && lines.min
      ? ["mean", "min", "max"].map((part) => [`${name}, ${part}`, series(lines[part])])
      : [[name, series(chosenOf(lines, instance))]];
  const columns = [
    ...visibleLines(panel).flatMap((each) => columnsOf(each.name, each)),
    ...currentPlot(panel).bands.flatMap((band) => Object.entries(band).flatMap(([end, each]) => columnsOf(`${end} limit`, each))),
  ];
  const [first, end] = inView(panel, panel.isState);
  const count = Math.min(end, Math.max(0, ...columns.map(([, values]) => values.length))) - first;
  return [
    [panel.isThinned ? "approximate time" : "time", ...columns.map(([name]) => name)],
    ...Array.from({ length: count }, (_, row) => [
      timeText(currentEpisode(), Math.min((first + row) * panel.interval, currentEpisode().seconds)),
      ...columns.map(([, values]) => tidy(values[first + row])),
    ]),
  ];
}
