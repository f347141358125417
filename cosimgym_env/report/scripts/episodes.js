// What is shown of which episode, and the controls that choose it.

// What the reader has chosen. `instances` has the chosen instance for each number of instances.
// It is kept in the browser's history, so that Back and Reload show the same again.
const view = {
  episode: 0,
  shown: data.controllers.map((each) => each.shown),
  instances: {},
  seconds: null,
};
const viewName = JSON.stringify([data.controllers, data.panels, data.episodes.map((each) => [each.label, each.seconds])]);
if (history.state?.viewName === viewName) Object.assign(view, history.state.view);

const currentEpisode = () => data.episodes[view.episode];
const shownSeconds = () => view.seconds ?? [0, currentEpisode().seconds];

// For each controller, how many instances leave the band, and buttons for the worst or the most extreme ones.
function listInstances(panel) {
  panel.list.replaceChildren();
  if (panel.size === 1) return;
  for (const { name, outside, furthest, notable } of visibleLines(panel)) {
    if (outside === null && !Object.keys(notable).length) continue;
    const item = add(panel.list, "li");
    const distance = furthest ? `, by up to ${Number(furthest.toPrecision(2))}` : "";
    item.append(key(name), `${name}: `, outside === null ? "" : `${outside} of ${panel.size} leave the band${distance}. `);
    for (const [what, index] of Object.entries(notable)) {
      const onclick = () => change({ instances: { ...view.instances, [panel.size]: index } });
      add(item, "button", { textContent: `${what}: no. ${index}`, title: `Show ${currentPlot(panel).names[index]}`, onclick });
    }
  }
}

function fillInstanceChoice(panel, select) {
  const options = Object.keys(currentPlot(panel).names).map((index) => new Option(`instance ${index}`, index));
  select.replaceChildren(new Option("mean and range", ""), ...options);
  select.value = chosenInstance(panel) ?? "";
}

function drawEpisode() {
  const episode = currentEpisode();
  daily?.draw();
  byId("episode").selectedIndex = view.episode;
  data.controllers.forEach((each, n) => {
    const total = episode.returns[n] === null ? "no number" : Number(episode.returns[n].toPrecision(4));
    each.box.checked = view.shown[n];
    each.score.textContent = ` ${total}${episode.terminated[n] ? ", terminated" : ""}`;
  });
  for (const panel of data.panels) {
    if (panel.select) fillInstanceChoice(panel, panel.select);
    panel.heading.textContent = `${panelTitle(panel)} `;
    add(panel.heading, "small", { textContent: groupText(panel) });
    listInstances(panel);
    panel.figure.draw();
  }
}

// Each plot fits its vertical axis to what it then shows, apart from one in which a box was just drawn.
function change(choices, boxed = null) {
  Object.assign(view, choices);
  for (const panel of data.panels) if (panel !== boxed) panel.figure.yRange = null;
  history.replaceState({ viewName, view }, "");
  drawEpisode();
}

// That span of time, moved into the episode. It is null for the whole episode.
function withinEpisode(span) {
  const { seconds } = currentEpisode();
  const length = span ? Math.max(span[1] - span[0], data.interval) : seconds;
  if (length >= seconds) return null;
  const from = Math.max(0, Math.min(span[0], seconds - length));
  return [from, from + length];
}

function addZoomButtons() {
  // The new span, in shares of the one that is shown.
  const moves = { "Zoom in": [0.25, 0.75], "Zoom out": [-0.5, 1.5], Earlier: [-1, 0], Later: [1, 2], "Whole episode": null };
  for (const [textContent, shares] of Object.entries(moves)) {
    function onclick() {
      const [from, to] = shownSeconds();
      change({ seconds: withinEpisode(shares?.map((share) => from + share * (to - from))) });
    }
    add(byId("zoom"), "button", { textContent, onclick });
  }
}

function showInPlots({ episode, seconds }, choices = {}) {
  view.episode = episode;
  change({ seconds: withinEpisode(seconds), ...choices });
  byId("episodes").scrollIntoView();
}

function addWorstCases() {
  const heading = add(add(byId("cases"), "thead"), "tr");
  for (const textContent of ["", ...Object.keys(data.worst[0])]) add(heading, "th", { textContent });
  const body = add(byId("cases"), "tbody");
  data.controllers.forEach(({ name }, number) => {
    const row = add(body, "tr");
    add(row, "th").append(key(name), name);
    for (const found of Object.values(data.worst[number])) {
      const cell = add(row, "td", { textContent: found ? "" : "never outside" });
      const onclick = () => showInPlots(found, { instances: found.instances, shown: view.shown.with(number, true) });
      if (found) add(cell, "button", { textContent: found.text, title: "Show it in the plots", onclick });
    }
  });
}

function addEpisodeControls() {
  for (const episode of data.episodes) byId("episode").add(new Option(episode.label));
  byId("episode").onchange = () => change({ episode: byId("episode").selectedIndex, seconds: null });
  for (const each of data.controllers) {
    const label = add(byId("controls"), "label", { title: "with its return in this episode" });
    const onchange = () => change({ shown: data.controllers.map(({ box }) => box.checked) });
    each.box = add(label, "input", { type: "checkbox", autocomplete: "off", onchange });
    each.box.style.accentColor = each.colour;
    add(label, "b", { textContent: each.name });
    each.score = add(label, "small");
  }
  // Plots with the same number of instances share one choice, as a house and its heat pump do.
  for (const [size, panels] of Map.groupBy(data.panels, (panel) => panel.size)) {
    if (size === 1) continue;
    const label = add(byId("instances"), "label", { textContent: `Of ${size.toLocaleString("en")} instances, show ` });
    const onchange = ({ target }) => change({ instances: { ...view.instances, [size]: target.value } });
    panels[0].select = add(label, "select", { autocomplete: "off", onchange });
  }
  addZoomButtons();
  byId("remarks").textContent = data.remarks;
}

function addPanels() {
  for (const panel of data.panels) {
    const cell = add(byId("panels"), "div");
    const header = add(cell, "header");
    panel.heading = add(header, "h3");
    panel.figure = new Figure({
      header,
      element: add(cell, "div"),
      height: 170,
      content: (yRange) => panelContent(panel, yRange),
      rows: () => panelRows(panel),
      onZoom: (seconds) => change({ seconds: withinEpisode(seconds) }, panel),
    });
    panel.list = add(cell, "ul");
  }
}
