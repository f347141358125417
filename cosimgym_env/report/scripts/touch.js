// Zooming with fingers. The browser keeps a vertical drag, with which it scrolls the page.

// One finger selects a span, as the mouse does, and two fingers stretch and move it. `onZoom` gets the new range.
function listenToTouch(element, onZoom) {
  let start = null;
  let latest = null;

  // As shares of the width of the axis, from left to right.
  function places({ touches }) {
    const { left, width } = element.querySelector(".nsewdrag").getBoundingClientRect();
    return Array.from(touches, (touch) => (touch.clientX - left) / width).sort((one, other) => one - other);
  }

  function onStart(event) {
    [start, latest] = [places(event), null];
  }

  function onMove(event) {
    if (start?.length === event.touches.length) latest = places(event);
  }

  function onEnd() {
    const [before, after] = [start, latest];
    start = latest = null;
    if (!before || !after) return;
    const [low, high] = element.layout.xaxis.range;
    const at = (share) => low + share * (high - low);
    if (before.length === 1) {
      const ends = [before[0], after[0]].sort((one, other) => one - other);
      if (ends[1] - ends[0] > 0.05) onZoom(ends.map(at));
    } else if (before[1] > before[0] && after[1] > after[0]) {
      const factor = (before[1] - before[0]) / (after[1] - after[0]);
      onZoom([0, 1].map((edge) => at(before[0] + (edge - after[0]) * factor)));
    }
  }

  element.addEventListener("touchstart", onStart, { capture: true, passive: true });
  element.addEventListener("touchmove", onMove, { capture: true, passive: true });
  element.addEventListener("touchend", onEnd, { capture: true });
  // The browser has begun to scroll.
  element.addEventListener("pointercancel", () => (start = null));
}
