// One plot of an episode: its lines in the span of time that is shown, and their numbers.

const [SHARED_COLOUR, BAND_COLOUR] = ["#808b9c", "#3fa34d"];
// With more values in view than the first, they are merged into groups, of which there are no more than the second.
const [MOST_VALUES, MOST_GROUPS] = [700, 200];

const currentPlot = (panel) => currentEpisode().plots[data.panels.indexOf(panel)];
const longer = (one, other) => (other.mean[1] > one.mean[1] ? other : one);

function chosenInstance(panel) {
  const chosen = view.instances[panel.size];
  return chosen in currentPlot(panel).names ? chosen : null;
}

function panelTitle(panel) {
  const chosen = chosenInstance(panel);
  if (isRestarted(panel)) return `return since ${timeText(currentEpisode(), inView(panel)[0] * panel.interval)}`;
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

// The last plot is the return so far. It counts from the left edge, or a day's return would not show in a year's.
const isRestarted = (panel) => panel === data.panels.at(-1) && inView(panel)[0] > 0;

function valuesOf(panel, reference) {
  const values = series(reference);
  const before = values[inView(panel)[0]];
  return isRestarted(panel) ? values.map((value) => value - before) : values;
}

// How many values make one point. Groups last whole hours or days, so that a daily cycle gives no false pattern.
function groupSize(panel) {
  const [first, end] = inView(panel);
  if (end - first <= MOST_VALUES) return 1;
  const least = ((end - first) * panel.interval) / MOST_GROUPS;
  return Math.ceil((TICK_STEPS.find((each) => each >= least) ?? least) / panel.interval - 1e-6);
}

function groupText(panel) {
  const seconds = groupSize(panel) * panel.interval;
  const [size, unit] = [[DAY, "d"], [HOUR, "h"], [MINUTE, "min"]].find(([each]) => seconds % each === 0) ?? [1, "s"];
  return groupSize(panel) > 1 ? `mean and range of each ${tidy(seconds / size)}${unit}` : "";
}

// The points of a series that are in view. Of a group, it takes that `part`.
function points(panel, reference, isState, part = "mean") {
  const [[first, end], size] = [inView(panel, isState), groupSize(panel)];
  const values = valuesOf(panel, reference).subarray(first, end);
  const y = merged(values, size, part);
  // A value that holds until the next one begins is repeated at its end.
  const holds = !isState || size > 1;
  if (holds && y.length) y.push(y.at(-1));
  const last = Math.min((first + values.length - isState) * panel.interval, currentEpisode().seconds);
  return { x: y.map((_, n) => Math.min((first + n * size) * panel.interval, last)), y, holds };
}

function line({ x, y, holds }, style, more) {
  return { x, y, mode: "lines", line: { shape: holds ? "hv" : "linear", ...style }, ...more };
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
  const reference = lines.marks.instances[instance] ?? lines.marks.furthest;
  const marks = (groupSize(panel) > 1 ? ["min", "max"] : ["mean"]).flatMap((part) => {
    const { x, y, holds } = points(panel, reference, panel.isState, part);
    const all = holds ? y.slice(0, -1).map((value, n) => [(x[n] + x[n + 1]) / 2, value]) : y.map((value, n) => [x[n], value]);
    return all.filter(([, value]) => value !== null);
  });
  return {
    x: marks.map(([second]) => second),
    y: marks.map(([, value]) => value),
    name: `${asText(lines.name)}, outside the band`,
    mode: "markers",
    marker: { color: lines.colour, size: 4 },
    hoverinfo: "skip",
  };
}

function hoverTimes(panel, level) {
  const episode = currentEpisode();
  const { x } = points(panel, currentPlot(panel).lines.reduce(longer).mean, panel.isState);
  const times = x.map((second) => (panel.isThinned ? "near " : "") + timeText(episode, second));
  const spans = times.map((time, n) => `mean from ${times[Math.min(n, x.length - 2)]}<br>to ${times[n + 1] ?? time}`);
  return hoverTitles(x, groupSize(panel) > 1 ? spans : times, level);
}

function panelContent(panel, yRange) {
  const [episode, instance, lines] = [currentEpisode(), chosenInstance(panel), visibleLines(panel)];
  const isMerged = groupSize(panel) > 1;
  const own = (reference, part) => points(panel, reference, panel.isState, part);
  const limit = (end, part) => end && points(panel, chosenOf(end, instance), false, part);
  // Where a band moves within a group, both its widest and its narrowest form are drawn.
  const forms = isMerged ? [["min", "max"], ["max", "min"]] : [[]];
  const bands = currentPlot(panel).bands.flatMap(({ low, high }) =>
    forms.map((parts) => ({ low: limit(low, parts[0]), high: limit(high, parts[1]) })),
  );
  const edge = (each, part) => own((instance === null && each[part]) || chosenOf(each, instance), part);
  const spreads = lines
    .filter((each) => isMerged || (instance === null && each.min))
    .map((each) => [edge(each, "min"), edge(each, "max"), each]);
  const values = lines.map((each) => own(chosenOf(each, instance)));
  const marks = lines.filter((each) => each.marks).map((each) => outsideMarks(panel, each, instance));
  const drawn = [...values, ...marks, ...spreads.flatMap(([min, max]) => [min, max])];
  const range = yRange ?? valueRange(drawn.map((each) => each.y), bands);
  return {
    title: [panelTitle(panel), timeText(episode, inView(panel)[0] * panel.interval), groupText(panel)].filter(Boolean).join(", "),
    traces: [
      ...bands.flatMap((band) => bandTraces(band, range)),
      ...spreads.flatMap(([min, max, { colour, name }]) => area(min, max, colour, { name: `${asText(name)}, range`, edge: 0.5 })),
      ...lines.map((each, n) => line(values[n], { color: each.colour, width: isMerged ? 1.2 : 1.6 }, { name: asText(each.name) })),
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
      : [[name, valuesOf(panel, chosenOf(lines, instance))]];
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
