// The flame graph of the period that the timeline shows. Each frame is a button, so the keyboard reaches it.
import { redrawing } from "./canvas.js";
import { profile } from "./data.js";
import { allOf, byId, element, fill, markCurrent } from "./dom.js";
import { duration, percent } from "./format.js";
import { makeLink } from "./links.js";
import { timeWithin } from "./selection.js";
import { isLogShown, period, state, update, watch } from "./state.js";

/**
 * @typedef {{ text: string, select: string, className: string }} Box
 * @typedef {Box & { ns: number, children: Map<string, FlameNode> }} FlameNode
 */

const FRAME_HEIGHT = 20;
const NARROWEST_FRAME_PX = 3;
/** While the timeline moves, the graph follows only this often. */
const FOLLOW_MS = 120;

/** @param {typeof profile[0]["stacks"][0]} path @param {boolean} isIdle @returns {Box[]} */
function boxesOf({ stack, leaf }, isIdle) {
  const frames = stack.frames.filter((it) => state.libraries || it.isOwn);
  const boxes = frames.map(({ text, line, isOwn, isInferred }) => ({
    text: isInferred ? `${text}, backward` : text,
    select: line.startsWith("aten::") ? `operator:${line}` : `code:${line}`,
    className: isOwn ? "own" : line.startsWith("aten::") ? "operator" : "library",
  }));
  if (stack.operator && !state.libraries)
    boxes.push({ text: stack.operator, select: `operator:${stack.operator}`, className: "operator" });
  return [
    ...boxes,
    { text: leaf.short, select: isIdle ? "" : `operation:${leaf.full}`, className: isIdle ? "pause" : "leaf" },
  ];
}

function flameTree() {
  const [span, isIdle] = [period(), state.weight === "idle"];
  /** @type {FlameNode} */
  const root = {
    text: isIdle ? "All idle time" : "All GPU time",
    select: "",
    className: "library",
    ns: 0,
    children: new Map(),
  };
  for (const row of profile.filter((it) => it.isIdle === isIdle && isLogShown(it.log))) {
    const total = timeWithin(row.pieces, span);
    root.ns += total;
    for (const path of total ? row.stacks : []) {
      let node = root;
      for (const box of boxesOf(path, isIdle)) {
        const child = node.children.get(box.text) ?? { ...box, ns: 0, children: new Map() };
        node.children.set(box.text, child);
        node = child;
        node.ns += total * path.share;
      }
    }
  }
  return root;
}

function drawFlame() {
  const [graph, root] = [byId("flame"), flameTree()];
  // Names are escaped, and so have no line breaks of their own.
  const focus = state.focus ? state.focus.split("\n") : [];
  const focused = allOf("button:focus", graph)[0]?.dataset.path;
  /** @type {HTMLElement[]} */
  const buttons = [];
  /** @param {FlameNode} node @param {string[]} path @param {number} left @param {number} share */
  function place(node, path, left, share) {
    const isChosen = !!node.select && node.select === state.select;
    const figures = `${duration(node.ns)}, ${percent(node.ns, root.ns)}`;
    const button = element(
      "button",
      {
        className: `${node.className}${isChosen ? " chosen" : ""}`,
        title: `${node.text}\n${figures}`,
        ariaLabel: `${node.text}: ${figures}`,
      },
      share * graph.clientWidth > 24 && `${node.text}: ${figures}`,
    );
    Object.assign(button.style, {
      left: `${100 * left}%`,
      width: `${100 * share}%`,
      top: `${path.length * FRAME_HEIGHT}px`,
    });
    button.dataset.path = path.join("\n");
    button.addEventListener("click", () =>
      update(isChosen || !node.select ? { focus: path.join("\n") } : { select: node.select }),
    );
    buttons.push(button);
    const only = path.every((it, depth) => it === focus[depth]) && node.children.get(focus[path.length]);
    let at = left;
    for (const child of only ? [only] : [...node.children.values()].sort((a, b) => b.ns - a.ns)) {
      const own = only ? share : (share * child.ns) / node.ns;
      if (own * graph.clientWidth >= NARROWEST_FRAME_PX) place(child, [...path, child.text], at, own);
      at += own;
    }
  }
  if (root.ns) place(root, [], 0, 1);
  const nothing =
    state.weight === "idle" ? "No idle time was recorded in this period." : "No GPU time was recorded in this period.";
  fill(graph, ...buttons, !root.ns && element("p", { className: "note" }, nothing));
  if (focused !== undefined) buttons.find((it) => it.dataset.path === focused)?.focus();
}

export function startFlame() {
  const graph = byId("flame");
  // Replacing a frame between its press and its release would lose the click.
  const redraw = redrawing(graph, () => {
    if (graph.matches(":active")) redraw();
    else drawFlame();
  });
  for (const anchor of allOf("[data-weight]")) {
    makeLink(anchor, () => ({ weight: anchor.dataset.weight, focus: "" }));
    watch(["weight"], () => markCurrent(anchor, (state.weight === "idle") === (anchor.dataset.weight === "idle")));
  }
  let isDue = false;
  watch(["from", "to"], () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      redraw();
    }, FOLLOW_MS);
  });
  watch(["tab", "select", "process", "weight", "libraries", "focus"], redraw);
}
