// One figure for each day of a continuous comparison. The axis counts days, and leaves a gap between periods.

function daysFigure() {
  const { days, figures } = data.byDay;
  const places = days.map((day, n) => n + day.episode);
  const chosen = () => figures[byId("figure").selectedIndex];
  const shown = () => data.controllers.map((each, n) => ({ ...each, values: chosen().values[n] })).filter((_, n) => view.shown[n]);
  const inView = () => [...days.keys()].filter((n) => isWithin(xRange, places[n]));
  const hours = ({ seconds }) => (seconds[1] - seconds[0]) / HOUR;
  let xRange = null;

  function content(yRange) {
    const [visible, x] = [inView(), [...Array(places.at(-1) + 1).keys()]];
    const withGaps = (values) => x.map((place) => values[places.indexOf(place)] ?? null);
    const range = yRange ?? rangeOf(shown().map(({ values }) => visible.map((n) => values[n])));
    const ticks = visible.filter((_, n) => n % Math.ceil(visible.length / Math.max(2, byId("daily").clientWidth / 130)) === 0);
    const dates = days.map((day) => (hours(day) < 23 ? `${day.date}, only ${tidy(hours(day))} h` : day.date));
    const lines = shown().map(({ name, colour, values }) => ({
      x,
      y: withGaps(values),
      name: asText(name),
      mode: "lines+markers",
      line: { color: colour, width: 1.2 },
      marker: { size: visible.length > 100 ? 3 : 5 },
    }));
    return {
      title: `${chosen().name} by day`,
      traces: [...lines, hoverTitles(places, dates, range[0])],
      xaxis: {
        range: [...(xRange ?? [-0.5, x.length - 0.5])],
        tickvals: ticks.map((n) => places[n]),
        ticktext: ticks.map((n) => days[n].date),
        unifiedhovertitle: { text: " " },
      },
      yaxis: { range: [...range] },
      showlegend: true,
    };
  }

  const rows = () => [
    ["date", "hours", ...shown().map((each) => each.name)],
    ...inView().map((n) => [days[n].date, hours(days[n]), ...shown().map((each) => each.values[n])]),
  ];

  function onZoom(range) {
    xRange = range;
    figure.draw();
  }

  function onClick(place) {
    const day = days[places.indexOf(place)];
    if (day) showInPlots(day);
  }

  const header = document.querySelector("#days header");
  const figure = new Figure({ header, element: byId("daily"), height: 250, content, rows, onZoom, onClick });
  for (const { name } of figures) byId("figure").add(new Option(name));
  byId("figure").onchange = () => figure.zoom(xRange);
  return figure;
}
