// The plots beside the findings: the time of each step, and where a step's time goes in each process.
import { addTip, canvasOf, color, penFor, redrawing, roundTicks } from "./canvas.js";
import { breakdown, logs } from "./data.js";
import { byId, element, fill } from "./dom.js";
import { counted, duration, percent, roundDuration } from "./format.js";
import { linkTo, revealing } from "./links.js";
import { selection, selectorOfStep } from "./selection.js";
import { update, watch } from "./state.js";

/** @typedef {import("./data.js").Step} Step */

const PLOT = { height: 200, left: 58, right: 14, top: 16, bottom: 22 };
const MAX_BARS = 16;
/** With more processes than colours, only a late one has its own. */
const PROCESS_COLORS = ["compute", "communication", "memory", "range"];

function startStepPlot() {
  const [canvas, stepping] = [canvasOf("step-plot"), logs.filter((it) => it.steps.length)];
  const steps = stepping.flatMap((it) => it.steps);
  byId("steps").hidden = !steps.length;
  if (!steps.length) return;
  /** @param {import("./data.js").Log} log */
  const colorOf = (log) =>
    stepping.length > PROCESS_COLORS.length
      ? log.isLate
        ? "communication"
        : "call"
      : PROCESS_COLORS[stepping.indexOf(log)];
  const isAlone = stepping.length === 1;
  const keys = isAlone
    ? [
        ["call", "wall time"],
        ["compute", "GPU busy"],
      ]
    : [];
  fill(
    byId("step-legend"),
    ...keys.map(([className, text]) => element("span", { className }, text)),
    ...stepping
      .filter((it) => !isAlone && (it.isLate || stepping.length <= PROCESS_COLORS.length))
      .map((it) => element("span", { className: colorOf(it) }, linkTo(it.label, `process:${logs.indexOf(it)}`))),
    stepping.some((it) => !it.hasAllSteps) && "Each point is the slowest of its neighbours. ",
  );

  const [first, last] = [Math.min, Math.max].map((pick) =>
    steps.reduce((found, it) => pick(found, it.number), steps[0].number),
  );
  // A slow first step would flatten all the others, so what is far above the usual is drawn at the top.
  const walls = (steps.some((it) => it.isSteady) ? steps.filter((it) => it.isSteady) : steps)
    .map((it) => it.wall)
    .sort((a, b) => a - b);
  const ceiling = Math.max(1, 1.15 * Math.min(walls[walls.length - 1], 3 * walls[Math.floor(0.9 * walls.length)]));
  if (steps.some((it) => it.wall > ceiling)) byId("step-legend").append("\u25B2 is above the scale");
  /** @param {number} number */
  const x = (number) =>
    PLOT.left + 6 + ((number - first) / (last - first || 1)) * (canvas.clientWidth - PLOT.left - PLOT.right - 6);
  /** @param {number} ns */
  const y = (ns) => PLOT.height - PLOT.bottom - Math.min(1, ns / ceiling) * (PLOT.height - PLOT.top - PLOT.bottom);

  const redraw = redrawing(canvas, () => {
    const pen = penFor(canvas, PLOT.height);
    for (const tick of roundTicks(0, ceiling, 5).ticks) {
      Object.assign(pen, { fillStyle: color("rule") }).fillRect(
        PLOT.left,
        y(tick),
        canvas.clientWidth - PLOT.left - PLOT.right,
        1,
      );
      Object.assign(pen, { fillStyle: color("faint"), textAlign: "right" }).fillText(
        roundDuration(tick),
        PLOT.left - 6,
        y(tick),
      );
    }
    pen.textAlign = "center";
    for (const tick of roundTicks(first, last, 6).ticks) pen.fillText(counted(tick), x(tick), y(0) + 13);
    const size = steps.length > 1000 ? 2 : 4;
    /** @param {Step} step @param {number} ns */
    const dot = ({ number }, ns) =>
      ns > ceiling
        ? pen.fillText("\u25B2", x(number), y(ns))
        : pen.fillRect(x(number) - size / 2, y(ns) - size / 2, size, size);
    for (const log of stepping.toSorted((a, b) => Number(a.isLate) - Number(b.isLate))) {
      pen.fillStyle = color(isAlone ? "call" : colorOf(log));
      for (const step of log.steps) dot(step, step.wall);
    }
    pen.fillStyle = color("compute");
    for (const step of isAlone ? steps : []) if (step.busy !== null) dot(step, step.busy);
    const { step } = selection();
    if (step)
      Object.assign(pen, { strokeStyle: color("ink"), lineWidth: 2 }).strokeRect(
        x(step.number) - 6,
        y(step.wall) - 6,
        12,
        12,
      );
    refreshPlotTip();
  });

  /** @param {number} left @param {number} top */
  function nearest(left, top) {
    /** @param {Step} step */
    const distance = (step) => Math.hypot(4 * (x(step.number) - left), isAlone ? 0 : y(step.wall) - top);
    return steps.reduce((best, step) => (distance(step) < distance(best) ? step : best));
  }
  const refreshPlotTip = addTip(canvas, (left, top) => {
    const { log, number, wall, busy } = nearest(left, top);
    return `${isAlone ? "" : `${logs[log].label}, `}step ${number}\n${duration(wall)}${busy === null ? "" : `, GPU busy ${duration(busy)}`}`;
  });
  canvas.addEventListener("click", (event) => update(revealing(selectorOfStep(nearest(event.offsetX, event.offsetY)))));
  canvas.addEventListener("keydown", ({ key }) => {
    const [{ step }, offset] = [selection(), { ArrowLeft: -1, ArrowRight: 1 }[key]];
    const next = offset && steps[step ? steps.indexOf(step) + offset : 0];
    if (next) update({ select: selectorOfStep(next) }, "keys");
    if (step && key === "Enter") update(revealing(selectorOfStep(step)));
  });
  watch(["select", "tab"], redraw);
}

function showBreakdown() {
  const bars = breakdown.toSorted((a, b) => Number(logs[b.log].isLate) - Number(logs[a.log].isLate)).slice(0, MAX_BARS);
  const isPerStep = bars.every((it) => it.steps);
  /** @param {import("./data.js").Bar} bar @param {number} ns */
  const shown = (bar, ns) => ns / (isPerStep ? bar.steps : 1);
  /** @param {import("./data.js").Bar} bar */
  const totalOf = (bar) => bar.parts.reduce((sum, it) => sum + it[2], 0);
  const longest = Math.max(...bars.map((it) => shown(it, totalOf(it))));
  const largest = bars.flatMap((bar) => bar.parts).sort((a, b) => b[2] - a[2]);
  const causes = [...new Set(largest.filter((it) => it[1] === "idle").map((it) => it[0]))];
  /** The causes of idle time get paler as they get smaller. @param {import("./data.js").Bar["parts"][0]} part */
  const orderOf = ([text]) => causes.indexOf(text);
  /** @param {import("./data.js").Bar["parts"][0]} part */
  const classOf = (part) => (part[1] === "idle" ? `idle shade${Math.min(3, orderOf(part))}` : part[1]);
  const drawn = bars.map((bar) => {
    const parts = bar.parts
      .toSorted((a, b) => orderOf(a) - orderOf(b))
      .map((part) => {
        const [[text, , ns], className] = [part, classOf(part)];
        const title = `${text}: ${duration(shown(bar, ns))} (${percent(ns, totalOf(bar))})`;
        const made = element("span", { className, title });
        made.style.width = `${(100 * shown(bar, ns)) / longest}%`;
        return made;
      });
    const late = logs[bar.log].isLate && element("span", { className: "late" }, "the others wait for this one");
    const name = element(
      "p",
      {},
      linkTo(bar.label, `process:${bar.log}`),
      `: ${duration(shown(bar, totalOf(bar)))}`,
      late,
    );
    return element("div", {}, name, element("div", { className: "bar" }, ...parts));
  });
  // The table has the first few side by side, and the others have tooltips.
  const listed = bars.slice(0, 4);
  const notable = listed
    .flatMap((bar) => bar.parts.filter((it) => it[2] >= totalOf(bar) / 200))
    .sort((a, b) => b[2] - a[2]);
  const rows = [...new Map(notable.map((part) => [part[0], classOf(part)]))].map(([text, className]) => {
    const cells = listed.map((bar) => {
      const ns = bar.parts.find((it) => it[0] === text)?.[2];
      return element("td", {}, ns !== undefined && `${duration(shown(bar, ns))} (${percent(ns, totalOf(bar))})`);
    });
    return element("tr", {}, element("td", {}, element("span", { className: `swatch ${className}` }), text), ...cells);
  });
  const header =
    listed.length > 1 && element("tr", {}, element("th", {}), ...listed.map((it) => element("th", {}, it.label)));
  const title = isPerStep ? "Where a step's time goes " : "Where the time goes ";
  fill(
    byId("breakdown"),
    element("h2", {}, title, element("small", {}, `${isPerStep ? "the mean, " : ""}without start-up`)),
    ...drawn,
    breakdown.length > bars.length &&
      element("p", { className: "note" }, `and ${counted(breakdown.length - bars.length)} more in the tables`),
    element("table", {}, header, ...rows),
  );
  byId("breakdown").hidden = !bars.length;
}

export function startOverview() {
  startStepPlot();
  showBreakdown();
}
