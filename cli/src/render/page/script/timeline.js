// The timeline: its controls, and what the pointer and the keys do in it.
import { addTip, canvasOf, penFor, redrawing, roundTicks } from "./canvas.js";
import { command, logs, reduction, whole } from "./data.js";
import { byId, element, fill } from "./dom.js";
import { counted, duration, percent, quantity, seconds } from "./format.js";
import { makeLink, zoomedTo } from "./links.js";
import { Painter, WIDE_PX } from "./paint.js";
import { layOutRows, rowAt } from "./rows.js";
import { labelOf, selection, selectorOf, selectorOfStep } from "./selection.js";
import { period, showing, state, update, watch } from "./state.js";

/** @typedef {import("./data.js").Span} Span */

const [slicesCanvas, tracksBox] = [canvasOf("slices"), byId("tracks")];
let shownRows = layOutRows();
/** The period that is being dragged out with Shift. @type {Span | undefined} */
let dragged;

const gutter = () => Math.round(Math.min(logs.length > 1 ? 215 : 165, slicesCanvas.clientWidth / 3));
const plotWidth = () => Math.max(1, slicesCanvas.clientWidth - gutter());

/** @param {number} x */
function timeAt(x) {
  const [from, to] = period();
  return from + ((x - gutter()) / plotWidth()) * (to - from);
}

/** What lies at a point, with its selector if it can be selected. @param {number} x @param {number} y @returns {{ text: string, select?: string } | undefined} */
function thingAt(x, y) {
  const row = rowAt(shownRows, y + tracksBox.scrollTop);
  if (!row || x < gutter()) return;
  const [{ lane, counter }, log, time] = [row, logs[row.log], timeAt(x)];
  /** @param {Span | null} span */
  const holds = (span) => !!span && span[0] <= time && time < span[1];
  const exact = lane?.firstFrom(time) ?? 0;
  const index = lane && lane.start[exact] <= time ? exact : (lane?.firstFrom(timeAt(x - WIDE_PX)) ?? 0);
  if (lane && lane.start[index] <= timeAt(x + WIDE_PX)) {
    const merged =
      lane.count[index] > 1
        ? `${counted(lane.count[index])} merged, filling ${percent(lane.fill[index], 1)}. The longest: `
        : "";
    const times = `${duration(lane.end[index] - lane.start[index])} at ${seconds(lane.start[index], 1000)}`;
    return {
      text: `${merged}${labelOf({ lane, index }).name.short.slice(0, 400)}\n${times}`,
      select: selectorOf({ lane, index }),
    };
  }
  const step = !lane && !counter ? log.steps.find((it) => holds(it.device)) : undefined;
  if (step) return { text: `step ${step.number}\n${duration(step.wall)}`, select: selectorOfStep(step) };
  if (log.unrecorded.some(holds)) return { text: "Not recorded. The GPU may have been busy." };
  const point = counter?.points.findLast((it) => it[0] <= time);
  if (counter && point)
    return { text: `${counter.label}: ${quantity(point[1], counter.unit)}\nat ${seconds(point[0], 1e6)}` };
  if (log.lost.some(holds)) return { text: "Records of this time may have been lost." };
}

const refreshTip = addTip(slicesCanvas, (x, y) => thingAt(x, y)?.text);

function drawTimeline() {
  const [span, last] = [period(), shownRows.at(-1)];
  const total = last ? last.top + last.height : 0;
  // Only the rows in view are drawn, on a canvas that stays in place while an empty box scrolls.
  Object.assign(byId("tracks-height").style, { height: `${total}px` });
  const [top, height] = [tracksBox.scrollTop, Math.min(total, tracksBox.clientHeight)];
  slicesCanvas.style.marginBottom = `${-height}px`;
  const [pen, axis] = [penFor(slicesCanvas, height), penFor(canvasOf("axis"), 18)];
  const painter = new Painter(pen, gutter(), plotWidth(), span);
  const visible = shownRows.filter((it) => it.top < top + height && top < it.top + it.height);
  pen.translate(0, -top);
  for (const row of visible) painter.background(row);
  const { step, ticks } = roundTicks(...span, plotWidth() / 130);
  [pen.fillStyle, axis.fillStyle] = [painter.colors.rule, painter.colors.faint];
  for (const tick of ticks) {
    pen.fillRect(gutter() + painter.x(tick), top, 1, height);
    axis.fillText(seconds(tick, step), gutter() + painter.x(tick), 9);
  }
  for (const row of visible) painter.content(row);
  const { slice, step: selectedStep, span: selectedSpan } = selection();
  const marked = dragged ?? (slice || selectedStep ? undefined : selectedSpan);
  if (marked) painter.band(marked, top, height);
  refreshTip();
}

function describePeriod() {
  const [from, to] = period();
  const flags = `--from ${seconds(Math.max(0, from)).replace(" ", "")} --to ${seconds(Math.max(1, to)).replace(" ", "")}`;
  fill(byId("period"), `${duration(to - from)} from ${seconds(from, (to - from) / 1000)}`);
  const inFull = element("code", {}, `${command} ${flags} --html detail.html`);
  fill(
    byId("notes"),
    reduction.reduced &&
      element(
        "p",
        {},
        `To keep the page small, ${reduction.reduced}. For more detail in the period shown, run `,
        inFull,
      ),
    ...reduction.notes.map((note) => element("p", {}, note)),
  );
}

/** @param {number} factor @param {number} around */
function zoomBy(factor, around) {
  const [from, to] = period();
  update(showing([around - (around - from) * factor, around + (to - around) * factor]), "move");
}

/** @param {number} share */
function panBy(share) {
  const [from, to] = period();
  update(showing([from + share * (to - from), to + share * (to - from)]), "move");
}

/** Selects a slice, and pans to it if it is out of view. @param {import("./data.js").Lane | undefined} lane @param {number} index */
function moveTo(lane, index) {
  if (lane?.start[index] === undefined) return;
  const [[from, to], start] = [period(), lane.start[index]];
  const moved = start < to && from < lane.end[index] ? {} : showing([start - (to - from) / 2, start + (to - from) / 2]);
  update({ select: selectorOf({ lane, index }), ...moved }, "keys");
}

/** @param {number} direction */
function moveToRow(direction) {
  const [{ slice }, [from, to]] = [selection(), period()];
  const all = shownRows.flatMap((it) => it.lane ?? []);
  const lane = slice ? all[all.indexOf(slice.lane) + direction] : all[0];
  moveTo(lane, Math.min(lane?.firstFrom(slice ? slice.lane.start[slice.index] : (from + to) / 2), lane?.length - 1));
}

/** @param {number} direction */
function moveInRow(direction) {
  const { slice } = selection();
  moveTo(slice?.lane, (slice?.index ?? 0) + direction);
}

function zoomToSelection() {
  const { span } = selection();
  if (span) update(zoomedTo(span));
}

const middle = () => (period()[0] + period()[1]) / 2;

/** @type {Record<string, () => void>} */
const KEYS = {
  "+": () => zoomBy(0.5, middle()),
  "=": () => zoomBy(0.5, middle()),
  "-": () => zoomBy(2, middle()),
  arrowleft: () => panBy(-0.2),
  arrowright: () => panBy(0.2),
  arrowup: () => moveToRow(-1),
  arrowdown: () => moveToRow(1),
  p: () => moveInRow(-1),
  n: () => moveInRow(1),
  f: zoomToSelection,
};

/** @param {() => void} redraw */
function followPointer(redraw) {
  /** @type {{ x: number, y: number, time: number, hasMoved: boolean } | undefined} */
  let press;
  slicesCanvas.addEventListener("pointerdown", ({ pointerId, button, offsetX: x, offsetY: y }) => {
    if (button) return;
    slicesCanvas.setPointerCapture(pointerId);
    press = { x, y, time: timeAt(x), hasMoved: false };
  });
  slicesCanvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y, shiftKey }) => {
    if (!press || (!press.hasMoved && Math.hypot(x - press.x, y - press.y) < 4)) return;
    if (shiftKey || dragged) {
      dragged = [Math.min(press.time, timeAt(x)), Math.max(press.time, timeAt(x))];
      redraw();
    } else {
      tracksBox.scrollTop -= y - press.y;
      panBy((press.x - x) / plotWidth());
    }
    press = { ...press, x, y, hasMoved: true };
  });
  slicesCanvas.addEventListener("pointerup", ({ offsetX, offsetY }) => {
    const select = press?.hasMoved === false && thingAt(offsetX, offsetY)?.select;
    if (select) update({ select });
    if (dragged) update(showing(dragged));
    [press, dragged] = [undefined, undefined];
    redraw();
  });
  /** @param {WheelEvent} event */
  const onWheel = (event) => {
    // Over the names of the rows, the wheel scrolls as usual.
    if (event.offsetX < gutter()) return;
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) panBy(event.deltaX / plotWidth());
    else zoomBy(Math.exp(event.deltaY / 300), timeAt(event.offsetX));
  };
  slicesCanvas.addEventListener("wheel", onWheel, { passive: false });
}

function startControls() {
  makeLink(byId("show-steady"), () => ({ from: "", to: "" }));
  makeLink(byId("show-all"), () => showing(whole));
  const choice = /** @type {HTMLSelectElement} */ (byId("process"));
  choice.append(new Option("All processes", ""), ...logs.map((it, log) => new Option(it.label, String(log))));
  choice.hidden = logs.length < 2;
  choice.addEventListener("change", () => update({ process: choice.value }));
  watch(["process"], () => Object.assign(choice, { value: state.process }));
  for (const name of /** @type {const} */ (["host", "counters", "libraries"])) {
    const box = /** @type {HTMLInputElement} */ (byId(`show-${name}`));
    box.addEventListener("change", () => update({ [name]: box.checked ? "1" : "", focus: "" }));
    watch([name], () => Object.assign(box, { checked: !!state[name] }));
  }
}

function scrollToSelection() {
  const { slice, log } = selection();
  const row = shownRows.find((it) => (slice ? it.lane === slice.lane : it.log === log));
  if (row)
    tracksBox.scrollTop = Math.min(
      row.top,
      Math.max(tracksBox.scrollTop, row.top + row.height - tracksBox.clientHeight),
    );
}

export function startTimeline() {
  const redraw = redrawing(tracksBox, drawTimeline);
  startControls();
  followPointer(redraw);
  slicesCanvas.addEventListener("keydown", (event) => {
    const action = event.ctrlKey || event.metaKey || event.altKey ? undefined : KEYS[event.key.toLowerCase()];
    if (action) event.preventDefault();
    action?.();
  });
  tracksBox.addEventListener("scroll", redraw);
  watch(["process", "host", "counters"], () => {
    shownRows = layOutRows();
    slicesCanvas.ariaLabel = `A timeline with these rows: ${shownRows.flatMap((it) => it.title || []).join("; ")}`;
  });
  watch(["from", "to"], describePeriod);
  watch(["select"], () => requestAnimationFrame(scrollToSelection));
  watch(["tab", "from", "to", "select", "process", "host", "counters"], redraw);
}
