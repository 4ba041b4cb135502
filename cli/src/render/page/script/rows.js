// The rows of the timeline: the GPUs first, then the busiest threads, the counters, and the other threads.
import { counters, lanes, logs, partitionPoint } from "./data.js";
import { isLogShown, state } from "./state.js";

/**
 * @typedef {object} Row It has a lane, a counter, or the steps of its log.
 * @property {string} title
 * @property {number} log
 * @property {number} top
 * @property {number} height
 * @property {boolean} isShaded
 * @property {import("./data.js").Lane} [lane]
 * @property {import("./data.js").Counter} [counter]
 */

const LANE_HEIGHT = 20;
const COUNTER_HEIGHT = 26;
/** The threads of each process that come before the counters. */
const FIRST_THREADS = 2;

export function layOutRows() {
  /** @type {Omit<Row, "top" | "height" | "isShaded">[][]} */
  const [onDevice, busiest, others] = [[], [], []];
  for (const [log, { label, steps, hasAllSteps }] of logs.entries()) {
    const own = lanes.filter((it) => it.track.log === log);
    const first = [...new Set(own.map((it) => it.track.thread))].filter((it) => it !== null).slice(0, FIRST_THREADS);
    if (own.length && steps.length && hasAllSteps)
      onDevice.push({ title: `${logs.length > 1 ? `${label}, ` : ""}steps on the GPU`, log });
    for (const lane of own) {
      const group = lane.track.thread === null ? onDevice : first.includes(lane.track.thread) ? busiest : others;
      group.push({ title: lane.depth ? "" : lane.track.label, log, lane });
    }
  }
  const plots = counters.map((counter) => ({ title: counter.label, log: counter.log, counter }));
  const shown = [onDevice, state.host ? busiest : [], state.counters ? plots : [], state.host ? others : []].flat();
  /** @type {Row[]} */
  const rows = [];
  for (const row of shown.filter((it) => isLogShown(it.log))) {
    const last = rows.at(-1);
    const height = row.counter ? COUNTER_HEIGHT : LANE_HEIGHT;
    rows.push({
      ...row,
      top: last ? last.top + last.height : 0,
      height,
      isShaded: !!last && last.isShaded !== !!row.title,
    });
  }
  return rows;
}

/** @param {Row[]} rows @param {number} y @returns {Row | undefined} */
export const rowAt = (rows, y) =>
  rows[partitionPoint(rows.length, (index) => rows[index].top + rows[index].height <= y)];
