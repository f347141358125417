// What all plots share: their look, their zoom, and how they are saved.

const THEMES = {
  light: { paper: "#ffffff", ink: "#475569", grid: "#e9eef4" },
  dark: { paper: "#171e29", ink: "#b4c0d0", grid: "#2c3646" },
};
const DOUBLE_CLICK_MILLISECONDS = 350;
const darkScreen = matchMedia("(prefers-color-scheme: dark)");
const isPrinting = () => document.documentElement.classList.contains("printing");

// Plotly reads some HTML in its labels.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// An axis range that holds all the values of these lists, with a margin.
function rangeOf(lists) {
  const values = lists.flat().filter(Number.isFinite);
  if (!values.length) return [0, 1];
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((one, other) => pick(one, other)));
  const margin = 0.06 * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

const isWithin = (range, value) => !range || (range[0] <= value && value <= range[1]);

// An unseen line at that level, which gives a title to the box that shows the values under the mouse.
function hoverTitles(x, text, level) {
  const unseen = { mode: "lines", line: { width: 0 }, showlegend: false };
  return { x, y: x.map(() => level), text, hovertemplate: "<b>%{text}</b><extra></extra>", ...unseen };
}

// `content(yRange)` gives the title, traces, xaxis and yaxis of the plot, and `rows()` its numbers.
// `onZoom(xRange)` is called after a zoom, and has to draw. A range is null while it is not zoomed.
// `onClick(x)` is optional.
class Figure {
  yRange = null;

  constructor({ header, element, height, content, rows, onZoom, onClick }) {
    Object.assign(this, { element, height, content, onZoom, onClick });
    element.classList.add("plot");
    addSaveButtons(header, () => content(null).title, {
      svg: () => image(this.forSaving(), "svg"),
      png: () => image(this.forSaving(), "png"),
      csv: () => csv(rows()),
    });
  }

  draw() {
    const isNew = !this.element.on;
    const { data, layout } = this.styled(darkScreen.matches && !isPrinting() ? THEMES.dark : THEMES.light);
    Object.assign(layout, { width: this.element.clientWidth, height: this.height });
    // Plotly's own zoom would keep a finger from scrolling the page.
    layout.dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
    Plotly.react(this.element, data, layout, { displayModeBar: false, doubleClick: false, showTips: false });
    if (isNew) this.listen();
  }

  listen() {
    this.element.on("plotly_relayout", (change) => {
      const [x, y] = ["x", "y"].map((axis) => [0, 1].map((end) => change[`${axis}axis.range[${end}]`]));
      const { xaxis, yaxis } = this.element.layout;
      if ([...x, ...y].some(Number.isFinite)) this.zoom([...xaxis.range], y.some(Number.isFinite) ? [...yaxis.range] : null);
    });
    // Plotly takes the end of a drag with a finger for a click, and two fingers for a double-click.
    let hasZoomedByTouch = false;
    this.element.addEventListener("pointerdown", () => (hasZoomedByTouch = false));
    this.element.on("plotly_doubleclick", () => hasZoomedByTouch || this.zoom(null));
    this.element.on("plotly_click", ({ points }) => {
      if (hasZoomedByTouch) return;
      // The click may be the first half of a double-click.
      clearTimeout(this.click);
      this.click = setTimeout(() => this.onClick?.(points[0].x), DOUBLE_CLICK_MILLISECONDS);
    });
    listenToTouch(this.element, (xRange) => {
      hasZoomedByTouch = true;
      this.zoom(xRange);
    });
  }

  zoom(xRange, yRange = null) {
    clearTimeout(this.click);
    this.yRange = yRange;
    this.onZoom(xRange);
  }

  styled(theme) {
    const { title, traces, xaxis, yaxis, showlegend = false } = this.content(this.yRange);
    const axis = { gridcolor: theme.grid, zeroline: false, automargin: true };
    const layout = {
      font: { family: "system-ui, sans-serif", size: 11, color: theme.ink },
      paper_bgcolor: theme.paper,
      plot_bgcolor: theme.paper,
      margin: { l: 44, r: 18, t: 4, b: 22 },
      hovermode: "x unified",
      hoverlabel: { namelength: -1 },
      showlegend,
      legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, hoverformat: ".4~r", ...yaxis },
    };
    return { title, data: traces, layout };
  }

  // Away from the page, a plot needs a title and a legend of its own, which has each name once.
  forSaving() {
    const { title, data, layout } = this.styled(THEMES.light);
    Object.assign(layout, { showlegend: true, title: { text: asText(title), font: { size: 14 } } });
    layout.font.size = 13;
    layout.margin.t = 40;
    const isListed = ({ name }, n) => Boolean(name) && n === data.findIndex((each) => each.name === name);
    return { data: data.map((each, n) => ({ ...each, showlegend: isListed(each, n) })), layout };
  }
}
