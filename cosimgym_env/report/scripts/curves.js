// The learning curves.

function curveTraces(curve) {
  const [color, name] = [colourOf(curve.name), asText(curve.name)];
  const exploring = { mode: "lines", line: { color, width: 1, dash: "dot" }, opacity: 0.4, showlegend: false };
  const star = { mode: "markers", marker: { color, size: 14, symbol: "star" }, showlegend: false };
  return [
    { x: curve.steps, y: curve.train_return, name: `${name}, exploring`, ...exploring },
    { x: curve.steps, y: curve.eval_return, name, mode: "lines+markers", line: { color }, marker: { size: 4 } },
    { x: [curve.chosen.steps], y: [curve.chosen.return], name: `${name}, checkpoint`, ...star },
  ];
}

// Runs with other numbers of env copies are scored on other episodes, so a baseline can have several levels.
function baselineLevels() {
  const all = data.curves.flatMap((curve) =>
    Object.entries(curve.baselines).map(([name, level]) => ({ name, level, run: curve.name })),
  );
  const levels = all.filter((each, n) => n === all.findIndex((one) => one.name === each.name && one.level === each.level));
  return levels.map((each) => {
    const isOnlyOne = levels.filter((other) => other.name === each.name).length === 1;
    return { ...each, label: isOnlyOne ? each.name : `${each.name}, for ${each.run}` };
  });
}

// The first returns are often far below the rest, and would make a curve that still rises look flat.
function curveRange(levels, xRange) {
  if (xRange) return rangeOf(data.curves.map((curve) => curve.eval_return.filter((_, n) => isWithin(xRange, curve.steps[n]))));
  if (byId("whole").checked) {
    const returns = data.curves.flatMap((curve) => [curve.eval_return, curve.train_return]);
    return rangeOf([...returns, levels.map((each) => each.level)]);
  }
  const later = data.curves.map((curve) => curve.eval_return.slice(Math.ceil((curve.steps.length - 1) / 3)));
  const near = levels.filter(({ name }) => !["random", "constant"].includes(name));
  return rangeOf([...later, data.curves.map((curve) => curve.chosen.return), near.map((each) => each.level)]);
}

function curveFigure() {
  const levels = baselineLevels();
  const lastStep = Math.max(...data.curves.map((curve) => Math.max(curve.chosen.steps, curve.steps.at(-1) ?? 0)));
  let xRange = null;

  function content(yRange) {
    const range = yRange ?? curveRange(levels, xRange);
    const baselines = levels
      .filter(({ level }) => range[0] <= level && level <= range[1])
      .map(({ name, label, level }) => ({
        x: [0, lastStep],
        y: [level, level],
        name: asText(label),
        mode: "lines",
        line: { color: colourOf(name), width: 1.4, dash: "dash" },
      }));
    return {
      title: "learning curve",
      traces: [...baselines, ...data.curves.flatMap(curveTraces)],
      xaxis: { title: { text: "env steps", standoff: 4 }, range: [...(xRange ?? [0, 1.03 * lastStep])] },
      yaxis: { title: { text: "return", standoff: 4 }, range: [...range] },
      showlegend: true,
    };
  }

  const rows = () => [
    ["run", "steps", "train_return", "eval_return"],
    ...data.curves.flatMap((curve) =>
      curve.steps.map((steps, n) => [curve.name, steps, curve.train_return[n], curve.eval_return[n]]),
    ).filter(([, steps]) => isWithin(xRange, steps)),
  ];

  function onZoom(range) {
    xRange = range;
    figure.draw();
  }

  const header = document.querySelector("#learning header");
  const figure = new Figure({ header, element: byId("curve"), height: 290, content, rows, onZoom });
  byId("whole").onchange = () => figure.zoom(null);
  for (const curve of data.curves) add(byId("runs"), "li", { textContent: `${curve.name}: ${curve.remarks}` });
  return figure;
}
