// The state of the view. It lives in the address, so that it can be sent to someone, and Back returns to it.
import { steady, whole } from "./data.js";

/** @typedef {import("./data.js").Span} Span */

const DEFAULTS = {
  tab: "overview",
  /** What selection.js reads. */
  select: "",
  /** The period of the timeline, or nothing for the steady part. */
  from: "",
  to: "",
  process: "",
  host: "1",
  counters: "1",
  /** The flame graph's weight, whether it has the frames of libraries, and the path of the frame that fills it. */
  weight: "gpu",
  libraries: "",
  focus: "",
  filter: "",
  /** For each table that is sorted, its number and that of the column, which is negative for ascending. */
  sort: "",
};

/** @typedef {typeof DEFAULTS} State */

const NARROWEST_NS = 100;
/** Browsers limit how often the address may change. */
const ADDRESS_DELAY_MS = 150;

export const state = { ...DEFAULTS };
/** @type {(() => void)[]} */
const listeners = [];
/** What the last change was part of, and the timer that will put it into the address. */
let [lastGesture, addressTimer] = ["", 0];

/** @param {Partial<State>} change */
export function addressOf(change) {
  const differing = Object.entries({ ...state, ...change }).filter(
    ([name, value]) => value !== DEFAULTS[/** @type {keyof State} */ (name)],
  );
  // In a notebook the page's base is that of the notebook, so a relative address would leave the page.
  return `${location.href.split("#")[0]}#${new URLSearchParams(differing)}`;
}

function writeAddress() {
  clearTimeout(addressTimer);
  addressTimer = 0;
  history.replaceState(null, "", addressOf({}));
}

/**
 * Consecutive changes of one `gesture`, such as a pan, are one step for Back.
 * @param {Partial<State>} change
 */
export function update(change, gesture = "") {
  const isNew = addressOf(change) !== addressOf({}) && (!gesture || gesture !== lastGesture);
  if (isNew && addressTimer) writeAddress();
  // Inside a notebook, Back belongs to the notebook.
  if (isNew && self === top) history.pushState(null, "", addressOf(change));
  Object.assign(state, change);
  lastGesture = gesture;
  addressTimer ||= setTimeout(writeAddress, ADDRESS_DELAY_MS);
  for (const listener of listeners) listener();
}

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS)))
    state[name] = given.get(name) ?? DEFAULTS[name];
  if (!["timeline", "tables"].includes(state.tab)) state.tab = DEFAULTS.tab;
  clearTimeout(addressTimer);
  [lastGesture, addressTimer] = ["", 0];
  for (const listener of listeners) listener();
}

/** Calls the listener whenever one of these parts of the state has changed. @param {(keyof State)[]} names @param {() => void} listener */
export function watch(names, listener) {
  let last = "";
  listeners.push(() => {
    const now = JSON.stringify(names.map((name) => state[name]));
    if (now === last) return;
    last = now;
    listener();
  });
}

/** Moves a span into the run. @param {Span} span @returns {Span} */
function withinRun([from, to]) {
  const length = Math.round(Math.min(whole[1] - whole[0], Math.max(NARROWEST_NS, to - from)));
  const start = Math.round(Math.max(whole[0], Math.min(from, whole[1] - length)));
  return [start, start + length];
}

/** @returns {Span} */
export function period() {
  const [from, to] = [Number.parseFloat(state.from), Number.parseFloat(state.to)];
  return withinRun(from < to && Number.isFinite(to - from) ? [from, to] : steady);
}

/** The change that shows this span. @param {Span} span */
export function showing(span) {
  const [from, to] = withinRun(span).map(String);
  return { from, to };
}

/** @param {number} log */
export const isLogShown = (log) => state.process === "" || Number(state.process) === log;
