// What is selected. In the address that is a kind, a colon and a value, such as `operator:aten::mm`.
import { labels, lanes, logs, profile } from "./data.js";
import { state } from "./state.js";

/**
 * @typedef {import("./data.js").Lane} Lane
 * @typedef {import("./data.js").Span} Span
 * @typedef {import("./data.js").Stack} Stack
 * @typedef {{ lane: Lane, index: number }} Slice
 * @typedef {object} Selection
 * @property {string} kind
 * @property {string} value
 * @property {number} [log]
 * @property {Slice} [slice]
 * @property {import("./data.js").Step} [step]
 * @property {Span} [span] The period that shows it.
 * @property {(lane: Lane, index: number) => boolean} [has] Whether a slice belongs to it. The others are dimmed.
 * @property {(stack: Stack, leaf: string) => boolean} [hasStack] The same for the time in the flame graph.
 */

/** @param {Slice} slice */
export const labelOf = ({ lane, index }) => labels[lane.label[index]];

/** @param {Slice} slice */
export function selectorOf({ lane, index }) {
  return lane.track.kind === "operation" && lane.count[index] === 1
    ? `id:${lane.id[index]}`
    : `slice:${lanes.indexOf(lane)}:${index}`;
}

/** @param {import("./data.js").Step} step */
export const selectorOfStep = ({ log, number }) => `step:${log}:${number}`;

/** @param {Lane | undefined} lane @param {number} index @returns {Partial<Selection>} */
function ofSlice(lane, index) {
  if (lane?.start[index] === undefined) return {};
  return { log: lane.track.log, slice: { lane, index }, span: [lane.start[index], lane.end[index]] };
}

/** An operation belongs to the step in which it was launched, whenever it ran. @param {number[]} numbers @returns {Partial<Selection>} */
function ofStep([log, number, from, to]) {
  const step = logs[log]?.steps.find((it) => it.number === number);
  // A long run's page lacks some steps, and so a link to one also has its time.
  if (!step) return from <= to && logs[log] ? { log, span: [from, to] } : {};
  const { host, device } = step;
  /** @type {Span} */
  const both = [Math.min(host[0], (device ?? host)[0]), Math.max(host[1], (device ?? host)[1])];
  const isFarAhead = device && both[1] - both[0] > 2 * Math.max(host[1] - host[0], device[1] - device[0]);
  /** @param {number} time */
  const holds = (time) => host[0] <= time && time < host[1];
  return {
    log,
    step,
    span: isFarAhead ? device : both,
    has: (lane, index) =>
      lane.track.log === log && holds((lane.track.kind === "operation" ? lane.called : lane.start)[index]),
  };
}

/** @param {(label: import("./data.js").Label) => boolean} accepts @param {string} [kind] @returns {Selection["has"]} */
function byLabel(accepts, kind) {
  const accepted = labels.map(accepts);
  return (lane, index) => accepted[lane.label[index]] && (!kind || lane.track.kind === kind);
}

/** @param {(stack: Stack) => boolean} hasStack */
const byStack = (hasStack) => ({ hasStack, has: byLabel((label) => hasStack(label.stack)) });

/** @param {string} kind @param {string} value @returns {Partial<Selection>} */
function resolve(kind, value) {
  const numbers = value.split(":").map(Number);
  const [log] = numbers;
  switch (kind) {
    case "id": {
      const lane = lanes.find((it) => it.track.kind === "operation" && it.id.includes(numbers[0]));
      return ofSlice(lane, lane?.id.indexOf(numbers[0]) ?? 0);
    }
    case "slice":
      return ofSlice(lanes[numbers[0]], numbers[1]);
    case "step":
      return ofStep(numbers);
    case "time":
      return logs[log] && numbers[1] <= numbers[2] ? { log, span: [numbers[1], numbers[2]] } : {};
    case "process":
      return logs[log] ? { log, has: (lane) => lane.track.log === log } : {};
    case "operation":
      return { has: byLabel((it) => it.group === value, kind), hasStack: (_, leaf) => leaf === value };
    case "call":
    case "range":
      return { has: byLabel((it) => it.group === value || it.name.full === value, kind) };
    case "code":
      return byStack((stack) => stack.frames.some((it) => it.line === value || it.function === value));
    case "operator":
      return byStack((stack) => stack.operator === value);
    default:
      return {};
  }
}

/** @param {string} selector @returns {Selection} */
export function parseSelection(selector) {
  const [kind, ...rest] = selector.split(":");
  return { kind, value: rest.join(":"), ...resolve(kind, rest.join(":")) };
}

let lastParsed = { selector: "", parsed: parseSelection("") };

export function selection() {
  if (lastParsed.selector !== state.select)
    lastParsed = { selector: state.select, parsed: parseSelection(state.select) };
  return lastParsed.parsed;
}

/** The slices that belong to a selection: its operations, or if it has none its calls and ranges. @param {Selection} selected */
export function slicesOf({ has }) {
  /** @param {Lane[]} some */
  const among = (some) => {
    /** @type {Slice[]} */
    const found = [];
    for (const lane of has ? some : []) {
      for (let index = 0; index < lane.length; index++) if (has?.(lane, index)) found.push({ lane, index });
    }
    return found;
  };
  const operations = among(lanes.filter((it) => it.track.kind === "operation"));
  return operations.length ? operations : among(lanes);
}

/** A profile row's time in a period. A piece that reaches beyond that counts in proportion. @param {Float64Array} pieces @param {Span} span */
export function timeWithin(pieces, [from, to]) {
  let total = 0;
  for (let at = 0; at < pieces.length; at += 3) {
    const inside = Math.min(to, pieces[at + 1]) - Math.max(from, pieces[at]);
    if (inside > 0) total += (pieces[at + 2] * inside) / (pieces[at + 1] - pieces[at]);
  }
  return total;
}

/** The GPU time and the idle time of a selection in a period. @param {Selection} selected @param {Span} span */
export function timesOf({ hasStack }, span) {
  const times = { gpu: 0, idle: 0 };
  for (const { isIdle, stacks, pieces } of hasStack ? profile : []) {
    const share = stacks.reduce((sum, it) => sum + (hasStack?.(it.stack, it.leaf.full) ? it.share : 0), 0);
    if (share) times[isIdle ? "idle" : "gpu"] += share * timeWithin(pieces, span);
  }
  return times;
}
