// The page's data, decoded. The Rust modules in the folder above write it.
import { byId } from "./dom.js";

/**
 * @typedef {[from: number, to: number]} Span
 * @typedef {{ text: string, line: string, function: string, isOwn: boolean, isInferred: boolean }} Frame
 * @typedef {{ frames: Frame[], operator: string | null }} Stack
 * @typedef {{ full: string, short: string }} Name
 * @typedef {{ name: Name, group: string, stack: Stack, color?: string, waits?: boolean, facts: string[][],
 *   call?: { name: string, thread: number }, blocker?: string }} Label
 * @typedef {{ log: number, label: string, kind: string, thread: number | null, device: number | null }} Track
 * @typedef {{ log: number, number: number, host: Span, device: Span | null, wall: number, busy: number | null,
 *   operations: number, isSteady: boolean, remark: string | null }} Step
 * @typedef {{ label: string, host: string | null, isLate: boolean, unrecorded: Span[], lost: Span[], steps: Step[],
 *   hasAllSteps: boolean }} Log
 * @typedef {{ log: number, label: string, unit: string, points: [time: number, value: number][] }} Counter
 * @typedef {{ log: number, label: string, steps: number, parts: [text: string, color: string, ns: number][] }} Bar
 * @typedef {{ low: number, high: number, counts: number[] }} Histogram
 * @typedef {{ log: number, isIdle: boolean, device: number | null, stacks: { stack: Stack, leaf: Name, share: number }[],
 *   pieces: Float64Array }} ProfileRow Each piece has its start, its end and the time spent in it.
 */

const raw = JSON.parse(byId("data").textContent);

/** @type {Name[]} */
const names = raw.code.names.map((/** @type {string[]} */ [full, short = full]) => ({ full, short }));

/** @type {Frame[]} */
const frames = raw.code.frames.map((/** @type {any[]} */ it) => ({
  text: it[0],
  line: it[1],
  function: it[2],
  isOwn: it[3],
  isInferred: it[4],
}));

/** @type {Stack[]} */
const stacks = raw.code.stacks.map((/** @type {[number, string | null]} */ [last, operator]) => {
  const found = [];
  for (let node = last; node; node = raw.code.nodes[2 * node - 2]) found.push(frames[raw.code.nodes[2 * node - 1]]);
  return { frames: found.reverse(), operator };
});

/** @type {Stack} */
const NO_STACK = { frames: [], operator: null };

/** @type {Label[]} */
export const labels = raw.timeline.labels.map((/** @type {any} */ it) => ({
  ...it,
  name: names[it.name],
  group: names[it.group ?? it.name].full,
  stack: stacks[it.stack] ?? NO_STACK,
  facts: (it.facts ?? []).map((/** @type {number[]} */ fact) => fact.map((name) => names[name].full)),
  call: it.call && { name: names[it.call[0]].full, thread: it.call[1] },
}));

/** Slices that are in order and do not overlap. Each of its arrays has one value for each slice. */
export class Lane {
  /** @param {Track} track @param {number} depth @param {number[]} numbers */
  constructor(track, depth, numbers) {
    const stride = track.kind === "operation" ? 8 : 5;
    const column = () => new Float64Array(numbers.length / stride);
    this.track = track;
    this.depth = depth;
    this.length = numbers.length / stride;
    this.start = column();
    this.end = column();
    this.label = column();
    /** How many were merged into it, and the share of it that they fill. */
    this.count = column();
    this.fill = column();
    /** An operation has its id, and the start and end of its call or NaN. */
    this.id = column();
    this.called = column().fill(Number.NaN);
    this.returned = column().fill(Number.NaN);
    for (let index = 0, at = 0; index < this.length; index++, at += stride) {
      const length = numbers[at + 1];
      this.start[index] = (this.end[index - 1] ?? 0) + numbers[at];
      this.end[index] = this.start[index] + length;
      this.label[index] = numbers[at + 2];
      this.count[index] = numbers[at + 3];
      this.fill[index] = length ? 1 - numbers[at + 4] / length : 1;
      if (stride === 5) continue;
      this.id[index] = (this.id[index - 1] ?? 0) + numbers[at + 5];
      if (numbers[at + 7] < 0) continue;
      this.called[index] = this.start[index] - numbers[at + 6];
      this.returned[index] = this.called[index] + numbers[at + 7];
    }
  }

  /** The index of the first slice that has not ended before this time. @param {number} time */
  firstFrom(time) {
    return partitionPoint(this.length, (index) => this.end[index] < time);
  }
}

/** The first index that is not `isBefore`. @param {number} length @param {(index: number) => boolean} isBefore */
export function partitionPoint(length, isBefore) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @type {Lane[]} */
export const lanes = raw.timeline.tracks.flatMap((/** @type {Track & { rows: number[][] }} */ { rows, ...track }) =>
  rows.map((numbers, depth) => new Lane(track, depth, numbers)),
);

/** @type {Log[]} */
export const logs = raw.logs.map((/** @type {any} */ it, /** @type {number} */ log) => ({
  ...it,
  steps: it.steps.map((/** @type {any[]} */ [number, host, device, wall, busy, operations, isSteady, remark]) => {
    return { log, number, host, device, wall, busy, operations, isSteady, remark };
  }),
}));

/** @type {ProfileRow[]} */
export const profile = raw.profile.map(
  (/** @type {[number, number | null, number[][], number[]]} */ [log, device, shares, numbers]) => {
    const pieces = new Float64Array(numbers.length);
    for (let at = 0; at < numbers.length; at += 3) {
      pieces[at] = (pieces[at - 3] ?? 0) + numbers[at];
      pieces[at + 1] = pieces[at] + numbers[at + 1];
      pieces[at + 2] = numbers[at + 1] - numbers[at + 2];
    }
    const decoded = shares.map(([stack, leaf, share]) => ({
      stack: stacks[stack] ?? NO_STACK,
      leaf: names[leaf],
      share,
    }));
    return { log, isIdle: device !== null, device, stacks: decoded, pieces };
  },
);

/** @type {Counter[]} */
export const counters = raw.counters;
/** @type {Bar[]} */
export const breakdown = raw.breakdown;
/** @type {Map<string, Histogram>} */
export const histograms = new Map(Object.entries(raw.histograms));
/** @type {{ notes: string[], hasMerged: boolean, reduced: string | null }} */
export const reduction = raw.timeline;
/** The command that wrote this page, without its period. @type {string} */
export const command = raw.command;
export const originNs = BigInt(raw.origin);

/** Everything that the timeline can show. @type {Span} */
export const whole = (() => {
  const [from, to] = raw.timeline.period ?? [-Infinity, Infinity];
  const first = lanes.reduce((least, lane) => Math.min(least, lane.start[0]), lanes.length ? Infinity : 0);
  const last = lanes.reduce((most, lane) => Math.max(most, lane.end[lane.length - 1]), first);
  return [Math.max(from, first), Math.max(Math.max(from, first) + 1, Math.min(to, last))];
})();

/** The period that the page opens on. @type {Span} */
export const steady = (!raw.timeline.period && raw.timeline.steady) || whole;
