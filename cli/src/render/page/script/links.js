// Links between the views. Each is an ordinary link to a state, so it can also be opened in a new tab or copied.
import { whole } from "./data.js";
import { allOf, element } from "./dom.js";
import { parseSelection, slicesOf, timesOf } from "./selection.js";
import { addressOf, isLogShown, period, showing, update } from "./state.js";

/**
 * @typedef {Partial<import("./state.js").State>} Change
 * @typedef {import("./data.js").Span} Span
 */

/** With a margin on either side. @param {Span} span */
export function zoomedTo([from, to], margin = 0.1) {
  return showing([from - (to - from) * margin, to + (to - from) * margin]);
}

/** The change that selects something and brings it into view in the timeline. @param {string} select @returns {Change} */
export function revealing(select) {
  const selected = parseSelection(select);
  /** @type {Change} */
  const change = { tab: "timeline", select, focus: "" };
  if (selected.log === undefined || !isLogShown(selected.log)) change.process = "";
  const slices = selected.slice ? [selected.slice] : slicesOf(selected);
  if (slices.length && slices.every((it) => it.lane.track.kind !== "operation")) change.host = "1";
  if (selected.span) return { ...change, ...zoomedTo(selected.span, selected.slice ? 2 : 0.1) };

  const [from, to] = period();
  const { gpu, idle } = timesOf(selected, [from, to]);
  const isInView = gpu + idle > 0 || slices.some(({ lane, index }) => lane.start[index] < to && from < lane.end[index]);
  if (selected.hasStack) change.weight = idle > gpu ? "idle" : "gpu";
  return isInView ? change : { ...change, ...showing(whole) };
}

/** The change is worked out when the link is used, as it depends on the state by then. @param {HTMLElement} anchor @param {() => Change} change */
export function makeLink(anchor, change) {
  const refresh = () => anchor.setAttribute("href", addressOf(change()));
  anchor.setAttribute("href", addressOf({}));
  anchor.addEventListener("pointerdown", refresh);
  anchor.addEventListener("focus", refresh);
  anchor.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    update(change());
  });
  return anchor;
}

/** @param {string} text @param {() => Change} change */
export const link = (text, change) => makeLink(element("a", {}, text), change);

/** @param {string} text @param {string} select */
export const linkTo = (text, select) => link(text, () => revealing(select));

export function startLinks() {
  for (const anchor of allOf("a[data-select]")) makeLink(anchor, () => revealing(anchor.dataset.select ?? ""));
}
