// Puts the page together.

document.querySelectorAll("#summary tbody th").forEach((cell, n) => {
  cell.parentElement.classList.toggle("best", data.rows[n] === data.best);
  cell.prepend(key(data.rows[n]));
});
for (const header of document.querySelectorAll("#summary header, #months header, #details header")) {
  addSaveButtons(header, () => "comparison", { csv: () => csv(data.figures) });
}
addSaveButtons(document.querySelector("#links header"), () => "links", {
  csv: () => csv(Array.from(document.querySelectorAll("#links tr"), (row) => Array.from(row.cells, (cell) => cell.textContent))),
});
addSaveButtons(document.querySelector("#federation header"), () => "federation", {
  svg: () => new XMLSerializer().serializeToString(document.querySelector("#federation svg")),
});
byId("learning").hidden = !data.curves.length;
const learning = data.curves.length ? curveFigure() : null;
byId("days").hidden = !data.byDay;
const daily = data.byDay ? daysFigure() : null;
addEpisodeControls();
addPanels();
addWorstCases();

let drawnWidth;

function drawAll() {
  drawnWidth = document.body.clientWidth;
  learning?.draw();
  drawEpisode();
}

function setPrinting(isOn) {
  document.documentElement.classList.toggle("printing", isOn);
  drawAll();
}

inflateSeries().then(() => {
  drawAll();
  new ResizeObserver(() => {
    if (document.body.clientWidth !== drawnWidth) requestAnimationFrame(drawAll);
  }).observe(document.body);
  darkScreen.onchange = drawAll;
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
  document.body.ariaBusy = false;
});
