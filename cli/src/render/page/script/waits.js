// What an operation or a call waited for. The order in one stream is a fact, and what only the times suggest is said to be that.
import { lanes } from "./data.js";
import { duration } from "./format.js";
import { linkTo } from "./links.js";
import { labelOf, selectorOf } from "./selection.js";

/**
 * @typedef {import("./selection.js").Slice} Slice
 * @typedef {import("./dom.js").Child} Child
 */

/** An operation that is ready starts within this time. */
const PROMPT_NS = 20_000;

/** @param {Slice} slice */
const endOf = ({ lane, index }) => lane.end[index];

/** @param {Slice} slice */
const named = (slice) => linkTo(labelOf(slice).name.short.replace(/(?<=.{80}).+/, "\u2026"), selectorOf(slice));

/** The operation that ended last by this time. @param {number} time @param {(lane: Slice["lane"]) => boolean} accepts */
function lastEnded(time, accepts) {
  const candidates = lanes.filter((lane) => lane.track.kind === "operation" && accepts(lane));
  const ended = candidates.map((lane) => ({ lane, index: lane.firstFrom(time + 1) - 1 })).filter((it) => it.index >= 0);
  return ended.sort((a, b) => endOf(b) - endOf(a)).at(0);
}

/** @param {Slice} slice @returns {Child[]} */
function ofOperation(slice) {
  const { lane, index } = slice;
  const [start, returned, { blocker }] = [lane.start[index], lane.returned[index], labelOf(slice)];
  const before = lastEnded(start, (it) => it.track === lane.track);
  const pause = before ? start - endOf(before) : Infinity;
  if (before && pause < PROMPT_NS && !(returned > endOf(before)))
    return ["The operation before it in its stream: ", named(before)];
  if (Number.isNaN(returned)) return ["Its call is not in the log, so nothing tells."];
  if (start - returned < PROMPT_NS) {
    return before
      ? [`The host, to launch it. Its stream had been empty for ${duration(pause)}, since `, named(before)]
      : ["The host, to launch it."];
  }
  const waited = `It started ${duration(Math.min(pause, start - returned))} after it was launched and its stream was free. `;
  if (blocker) return [waited, `It was launched behind ${blocker}.`];
  const other = lastEnded(start, (it) => it.track.log === lane.track.log && it.track !== lane.track);
  if (!other || start - endOf(other) >= PROMPT_NS) return [waited, "This page does not show why."];
  const check =
    other.lane.count[other.index] === 1
      ? ` To check, run cuwake order on the ids ${other.lane.id[other.index]} and ${lane.id[index]}.`
      : "";
  return [
    waited,
    "Just before that, ",
    named(other),
    ` ended in ${other.lane.track.label}. Only the times suggest that it waited for this.${check}`,
  ];
}

/** @param {Slice} slice @returns {Child[]} */
function ofCall({ lane, index }) {
  const last = lastEnded(lane.end[index], (it) => it.track.log === lane.track.log);
  if (!last || endOf(last) < lane.start[index]) return ["Nothing: no operation of this process ended during the call."];
  return ["The GPU. The last operation to end during the call was ", named(last)];
}

/** Nothing for a slice that does not wait. @param {Slice} slice */
export function waitedFor(slice) {
  if (slice.lane.count[slice.index] > 1) return [];
  return slice.lane.track.kind === "operation" ? ofOperation(slice) : labelOf(slice).waits ? ofCall(slice) : [];
}
