// The panel that describes the selection. It stays open in every view.
import { histograms, lanes, logs, originNs, reduction, whole } from "./data.js";
import { byId, element, fill } from "./dom.js";
import { counted, duration, percent, seconds } from "./format.js";
import { histogramOf } from "./histogram.js";
import { link, linkTo, revealing, zoomedTo } from "./links.js";
import { labelOf, selection, selectorOf, selectorOfStep, slicesOf, timesOf } from "./selection.js";
import { state, update, watch } from "./state.js";
import { rowsAbout } from "./tables.js";
import { waitedFor } from "./waits.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {import("./selection.js").Selection} Selection
 * @typedef {import("./selection.js").Slice} Slice
 * @typedef {[kind: string, title: string, ...content: Child[]]} Description
 */

const MAX_LINES = 5;
/** @type {Record<string, string>} */
const KINDS = {
  operation: "All operations named",
  call: "All calls of",
  range: "All ranges named",
  code: "Code",
  operator: "Operator",
};

/** @param {(false | undefined | Child[])[]} pairs */
function facts(...pairs) {
  const given = pairs.flatMap((it) => (Array.isArray(it) && it[1] ? [it] : []));
  return element(
    "dl",
    {},
    ...given.flatMap(([name, ...value]) => [element("dt", {}, name), element("dd", {}, ...value)]),
  );
}

/** @param {string} title @param {Child[]} content */
const part = (title, ...content) => content.length > 0 && element("div", {}, element("h3", {}, title), ...content);

/** @param {Child[]} links */
const actions = (...links) => element("p", { className: "actions" }, ...links);

/** @param {number} ns */
const exactly = (ns) => (ns < 1000 ? duration(ns) : `${duration(ns)} (${counted(ns)} ns)`);

/** @param {import("./data.js").Span} span */
const timeFacts = ([from, to]) => [
  ["Start", seconds(from)],
  ["End", seconds(to)],
  ["Duration", exactly(to - from)],
  ["Timestamp", `${originNs + BigInt(Math.round(from))} ns`],
];

/** @param {number} log */
const processFact = (log) => logs.length > 1 && ["Process", linkTo(logs[log].label, `process:${log}`)];

/** The innermost frame comes first. @param {import("./data.js").Stack} stack */
function stackList({ frames }) {
  const items = frames.toReversed().map(({ text, line, isOwn, isInferred }) => {
    const anchor = linkTo(text, `${line.startsWith("aten::") ? "operator" : "code"}:${line}`);
    return element(
      "li",
      {},
      Object.assign(anchor, { title: line, className: isOwn ? "" : "library" }),
      isInferred && " (inferred)",
    );
  });
  return items.length > 0 && part("Stack", element("ol", {}, ...items));
}

/** @param {Slice} operation */
function launchOf({ lane, index }) {
  const [{ call }, called, returned] = [labelOf({ lane, index }), lane.called[index], lane.returned[index]];
  if (!call) return;
  const own = lanes.filter(
    ({ track }) => track.log === lane.track.log && track.kind === "call" && track.thread === call.thread,
  );
  const slice = own
    .map((it) => ({ lane: it, index: it.firstFrom(returned) }))
    .find((it) => it.lane.start[it.index] <= called);
  const isTimed = !Number.isNaN(called);
  return part(
    "Launched by",
    facts(
      ["Call", slice ? linkTo(call.name, selectorOf(slice)) : call.name, ` on thread ${call.thread}`],
      isTimed && ["Start", seconds(called)],
      isTimed && ["Duration", exactly(returned - called)],
      isTimed && lane.count[index] === 1 && ["In the queue", exactly(Math.max(0, lane.start[index] - returned))],
    ),
  );
}

/** @param {Slice} call */
function launchedBy({ lane, index }) {
  const launched = slicesOf({
    kind: "",
    value: "",
    has: (it, at) => it.called[at] === lane.start[index] && it.track.log === lane.track.log,
  });
  const items = launched
    .slice(0, MAX_LINES)
    .map((it) => element("li", {}, linkTo(labelOf(it).name.short.slice(0, 100), selectorOf(it))));
  const more = launched.length > MAX_LINES && `and ${counted(launched.length - MAX_LINES)} more`;
  return items.length > 0 && part("It launched", element("ol", {}, ...items), more);
}

/** @param {Slice} slice @returns {Description} */
function describeSlice(slice) {
  const [{ lane, index }, label] = [slice, labelOf(slice)];
  const [{ kind, log }, count, waited] = [lane.track, lane.count[index], waitedFor(slice)];
  const launched = kind === "operation" ? lane.called[index] : lane.start[index];
  const step = logs[log].steps.find(({ host }) => host[0] <= launched && launched < host[1]);
  return [
    count > 1
      ? `${counted(count)} merged ${kind}s, filling ${percent(lane.fill[index], 1)}. The longest is`
      : kind[0].toUpperCase() + kind.slice(1),
    label.name.full,
    actions(
      linkTo("All with this name", `${kind}:${label.group}`),
      link("Zoom to it", () => revealing(state.select)),
    ),
    facts(
      ...timeFacts([lane.start[index], lane.end[index]]),
      ["Row", lane.track.label],
      processFact(log),
      step && ["Step", linkTo(String(step.number), selectorOfStep(step))],
      kind === "operation" && ["Id", String(lane.id[index])],
      ...label.facts,
    ),
    waited.length > 0 && part("It waited for", element("p", {}, ...waited)),
    kind === "operation" ? launchOf(slice) : kind === "call" && count === 1 && launchedBy(slice),
    stackList(label.stack),
  ];
}

/** @param {import("./data.js").Step} step @returns {Description} */
function describeStep(step) {
  const { log, number, host, device, wall, busy, operations, remark } = step;
  const [before, after] = [-1, 1].map((offset) => logs[log].steps[logs[log].steps.indexOf(step) + offset]);
  /** @param {string} title @param {import("./data.js").Span} span */
  const place = (title, span) =>
    part(
      title,
      facts(...timeFacts(span)),
      link("Zoom to it", () => ({ tab: "timeline", ...zoomedTo(span) })),
    );
  return [
    "Step",
    `step ${number}`,
    actions(before && linkTo("Previous", selectorOfStep(before)), after && linkTo("Next", selectorOfStep(after))),
    remark && element("p", {}, remark),
    facts(processFact(log), ["Wall time", exactly(wall)], busy !== null && ["GPU busy", exactly(busy)], [
      "Operations",
      counted(operations),
    ]),
    device && place("On the GPU", device),
    place("On the host", host),
  ];
}

/** The lines that launched the most of these operations' time. @param {Slice[]} slices */
function topLines(slices) {
  /** @type {Map<string, [string, number]>} */
  const lines = new Map();
  for (const { lane, index } of slices) {
    const frame = labelOf({ lane, index }).stack.frames.findLast((it) => it.isOwn);
    if (frame)
      lines.set(frame.line, [frame.text, (lines.get(frame.line)?.[1] ?? 0) + lane.end[index] - lane.start[index]]);
  }
  const top = [...lines].sort((a, b) => b[1][1] - a[1][1]).slice(0, MAX_LINES);
  return (
    top.length > 0 &&
    part(
      "Mostly from",
      element("ol", {}, ...top.map(([line, [text]]) => element("li", {}, linkTo(text, `code:${line}`)))),
    )
  );
}

/** @param {Selection} selected @returns {Description} */
function describeGroup(selected) {
  const { kind, value, log } = selected;
  const [slices, rows, histogram] = [slicesOf(selected), rowsAbout(state.select), histograms.get(state.select)];
  /** @param {(slice: Slice) => number} figure @param {string} text */
  const most = (figure, text) =>
    slices.length > 0 && linkTo(text, selectorOf(slices.reduce((a, b) => (figure(b) > figure(a) ? b : a))));
  const { gpu, idle } = timesOf(selected, whole);
  const process = log === undefined ? undefined : logs[log];
  return [
    KINDS[kind] ?? "Process",
    process ? `${process.label}${process.host ? ` on ${process.host}` : ""}` : value,
    process?.isLate && element("p", { className: "warning" }, "The other ranks wait for this one."),
    actions(
      most(({ lane, index }) => -lane.start[index], "First"),
      most(({ lane, index }) => (lane.end[index] - lane.start[index]) * Number(lane.count[index] === 1), "Longest"),
      process && logs.length > 1 && link("Show only this process", () => ({ tab: "timeline", process: String(log) })),
      rows.length > 0 && link("In the tables", () => ({ tab: "tables", filter: "" })),
    ),
    reduction.hasMerged &&
      !process &&
      element("p", { className: "note" }, "A merged slice is highlighted only if its longest member belongs to this."),
    histogram && part("Durations", histogramOf(histogram)),
    // The last cell repeats the name, unless several rows of one table share that.
    ...rows.map(({ title, cells }) =>
      part(
        `In the table ${title}`,
        facts(...(rows.filter((it) => it.title === title).length > 1 ? cells : cells.slice(0, -1))),
      ),
    ),
    kind === "code" &&
      part(
        "With all that it calls, and with start-up",
        facts(["GPU time", duration(gpu)], ["GPU idle", duration(idle)]),
      ),
    kind !== "code" && !process && topLines(slices),
  ];
}

/** @param {Selection} selected @returns {Description} */
function describeSelection(selected) {
  const { kind, value, slice, step, span, log = 0, has } = selected;
  if (slice) return describeSlice(slice);
  if (step) return describeStep(step);
  if (span)
    return [
      "Period",
      kind === "step" ? `step ${value.split(":")[1]}` : duration(span[1] - span[0]),
      facts(...timeFacts(span), processFact(log)),
    ];
  if (has) return describeGroup(selected);
  return [
    "Not in this page",
    state.select,
    element("p", {}, "It has no times, lies outside the filters, or was merged with its neighbours."),
  ];
}

export function startDetails() {
  const panel = byId("details");
  const close = () => update({ select: "" });
  document.addEventListener("keydown", (event) => event.key === "Escape" && close());
  watch(["select"], () => {
    const hadFocus = panel.contains(document.activeElement);
    panel.hidden = !state.select;
    if (panel.hidden) return;
    const [kind, title, ...content] = describeSelection(selection());
    const body = element("div", { tabIndex: -1 }, element("h2", {}, title), ...content);
    const copy = () => {
      getSelection()?.selectAllChildren(body);
      // Where the browser forbids that, the text is left selected for Ctrl-C.
      navigator.clipboard?.writeText(String(getSelection())).then(
        () => getSelection()?.empty(),
        () => {},
      );
    };
    const buttons = [element("button", { onclick: copy }, "Copy"), element("button", { onclick: close }, "Close")];
    fill(panel, element("div", { className: "tools" }, element("span", {}, kind), ...buttons), body);
    if (hadFocus) body.focus();
  });
}
