// Draws the rows of the timeline.
import { color } from "./canvas.js";
import { labels, logs, profile } from "./data.js";
import { quantity } from "./format.js";
import { selection } from "./selection.js";

/**
 * @typedef {import("./rows.js").Row} Row
 * @typedef {import("./data.js").Span} Span
 */

/** A narrower slice is added to the pixel that it lies in. */
export const WIDE_PX = 3;
const DIMMED = 0.3;
const COLORS = "paper ink faint rule band link compute memory communication call range idle step".split(" ");

/** The idle time of each log at the selected code, as the pieces of profile rows. */
let idleOfSelection = { selected: selection(), rows: profile.slice(0, 0) };

function selectedIdle() {
  const selected = selection();
  if (idleOfSelection.selected !== selected) {
    const isMostlyThere = (/** @type {typeof profile[0]} */ { stacks }) =>
      stacks.reduce((sum, it) => sum + (selected.hasStack?.(it.stack, "") ? it.share : 0), 0) >= 0.5;
    idleOfSelection = { selected, rows: profile.filter((it) => it.isIdle && isMostlyThere(it)) };
  }
  return idleOfSelection.rows;
}

export class Painter {
  /** `left` is where the slices begin. @param {CanvasRenderingContext2D} pen @param {number} left @param {number} width @param {Span} span */
  constructor(pen, left, width, span) {
    this.pen = pen;
    this.left = left;
    this.width = width;
    this.from = span[0];
    this.to = span[1];
    this.scale = width / (span[1] - span[0]);
    this.colors = Object.fromEntries(COLORS.map((name) => [name, color(name)]));
  }

  /** @param {number} time */
  x(time) {
    return Math.max(0, Math.min(this.width, (time - this.from) * this.scale));
  }

  /** @param {Row} row @param {number} left @param {number} right @param {string} name @param {number} alpha */
  box(row, left, right, name, alpha) {
    this.pen.fillStyle = this.colors[name];
    this.pen.globalAlpha = alpha;
    this.pen.fillRect(this.left + left, row.top + 2, right - left, row.height - 3);
    this.pen.globalAlpha = 1;
  }

  /** @param {Row} row @param {number} left @param {number} right @param {string} text @param {boolean} isOnColor */
  caption(row, left, right, text, isOnColor) {
    if (right - left < 36) return;
    const fitting = text.length * 6.5 > right - left - 8 ? `${text.slice(0, (right - left - 16) / 6.5)}\u2026` : text;
    this.pen.fillStyle = isOnColor ? "#fff" : this.colors.ink;
    this.pen.fillText(fitting, this.left + left + 4, row.top + row.height / 2 + 1, right - left - 8);
  }

  /** @param {Row} row */
  background(row) {
    this.pen.fillStyle = this.colors.band;
    if (row.isShaded) this.pen.fillRect(0, row.top, this.left + this.width, row.height);
    this.pen.fillStyle = this.colors.ink;
    this.pen.fillText(row.title, 4, row.top + row.height / 2 + 1, this.left - 10);
  }

  /** @param {Row} row */
  content(row) {
    const { unrecorded, lost } = logs[row.log];
    this.hatch(row, unrecorded, "faint");
    this.hatch(row, lost, "communication");
    if (row.lane?.track.kind === "operation") this.idle(row);
    if (row.lane) this.slices(row, row.lane);
    else if (row.counter) this.counter(row, row.counter);
    else this.steps(row);
  }

  /** @param {Row} row @param {Span[]} spans @param {string} name */
  hatch(row, spans, name) {
    const { pen } = this;
    const shown = spans.filter(([from, to]) => from < this.to && this.from < to);
    if (!shown.length) return;
    pen.save();
    pen.beginPath();
    for (const [from, to] of shown) pen.rect(this.left + this.x(from), row.top, this.x(to) - this.x(from), row.height);
    pen.clip();
    pen.beginPath();
    for (let x = -(row.top % 7); x < this.width + row.height; x += 7) {
      pen.moveTo(this.left + x, row.top);
      pen.lineTo(this.left + x - row.height, row.top + row.height);
    }
    Object.assign(pen, { strokeStyle: this.colors[name], globalAlpha: 0.45 }).stroke();
    pen.restore();
  }

  /** Adds a narrow span to the pixels that it covers. @param {Float32Array} covered @param {number} left @param {number} right @param {number} fill */
  cover(covered, left, right, fill) {
    for (let x = Math.floor(left); x <= right; x++)
      covered[x] += (Math.min(right, x + 1) - Math.max(left, x)) * fill + 1e-6;
  }

  /** @param {Row} row */
  idle(row) {
    const covered = new Float32Array(this.width + 1);
    for (const { pieces } of selectedIdle().filter(
      (it) => it.log === row.log && it.device === row.lane?.track.device,
    )) {
      for (let at = 0; at < pieces.length; at += 3) {
        const [from, to] = [pieces[at], pieces[at + 1]];
        if (from < this.to && this.from < to)
          this.cover(covered, this.x(from), this.x(to), pieces[at + 2] / (to - from));
      }
    }
    this.pen.fillStyle = this.colors.idle;
    for (const [x, share] of covered.entries()) {
      this.pen.globalAlpha = 0.45 * Math.min(1, share);
      if (share > 0.01) this.pen.fillRect(this.left + x, row.top, 1, row.height);
    }
    this.pen.globalAlpha = 1;
  }

  /** A fuller pixel is drawn darker. @param {Row} row @param {import("./data.js").Lane} lane */
  slices(row, lane) {
    const { slice, step } = selection();
    // The other ranks are what a step is compared with.
    const has = step && step.log !== row.log ? undefined : selection().has;
    const layers = [0, 1].map(() => ({
      covered: new Float32Array(this.width + 1),
      names: /** @type {string[]} */ ([]),
    }));
    for (let index = lane.firstFrom(this.from); index < lane.length && lane.start[index] <= this.to; index++) {
      const [left, right, fill] = [this.x(lane.start[index]), this.x(lane.end[index]), lane.fill[index]];
      const label = labels[lane.label[index]];
      const isBright = !has || has(lane, index);
      if (right - left < WIDE_PX) {
        const layer = layers[Number(isBright)];
        this.cover(layer.covered, left, right, fill);
        for (let x = Math.floor(left); x <= right; x++) layer.names[x] = label.color ?? lane.track.kind;
        continue;
      }
      this.box(row, left, right - 1, label.color ?? lane.track.kind, (0.3 + 0.7 * fill) * (isBright ? 1 : DIMMED));
      this.caption(
        row,
        left,
        right,
        lane.count[index] > 1 ? `${lane.count[index]} merged` : label.name.short,
        isBright && fill > 0.6,
      );
    }
    for (const [isBright, { covered, names }] of layers.entries()) {
      const least = has && isBright ? 0.6 : 0.25;
      names.forEach((name, x) => {
        this.box(row, x, x + 1, name, Math.min(1, least + covered[x] * (1 - least)) * (isBright ? 1 : DIMMED));
      });
    }
    if (slice?.lane === lane) this.outline(row, [lane.start[slice.index], lane.end[slice.index]]);
  }

  /** @param {Row} row @param {Span} span */
  outline(row, [from, to]) {
    if (to < this.from || this.to < from) return;
    Object.assign(this.pen, { strokeStyle: this.colors.ink, lineWidth: 2 });
    this.pen.strokeRect(this.left + this.x(from) - 1, row.top + 1, this.x(to) - this.x(from) + 1, row.height - 1);
    this.pen.lineWidth = 1;
  }

  /** @param {Row} row */
  steps(row) {
    const selected = selection().step;
    for (const step of logs[row.log].steps) {
      const [left, right] = (step.device ?? [0, 0]).map((time) => this.x(time));
      if (left === right) continue;
      const isBright = step.isSteady && (selected?.log !== row.log || selected === step);
      this.box(row, left, right - Number(right - left > WIDE_PX), "step", isBright ? 1 : 0.35);
      this.caption(row, left, right, `${right - left > 70 ? "step " : ""}${step.number}`, isBright);
      if (selected === step && step.device) this.outline(row, step.device);
    }
  }

  /** Each value holds until the next. The scale goes from 0 to the highest. @param {Row} row @param {import("./data.js").Counter} counter */
  counter(row, { points, unit }) {
    const most = unit === "%" ? 100 : points.reduce((most, it) => Math.max(most, it[1]), 1);
    const heights = new Float32Array(this.width + 1).fill(-1);
    for (const [index, [time, value]] of points.entries()) {
      const [left, right] = [this.x(time), this.x(points[index + 1]?.[0] ?? (unit === "B" ? this.to : time + 1e9))];
      for (let x = Math.floor(left); left < right && x < right; x++)
        heights[x] = Math.max(heights[x], (value / most) * (row.height - 5));
    }
    Object.assign(this.pen, { fillStyle: this.colors[unit.endsWith("B") ? "memory" : "step"], globalAlpha: 0.5 });
    for (const [x, height] of heights.entries()) {
      if (height >= 0) this.pen.fillRect(this.left + x, row.top + row.height - 2 - height, 1, height + 1);
    }
    const scale = `0 to ${quantity(most, unit)}`;
    Object.assign(this.pen, { fillStyle: this.colors.paper, globalAlpha: 0.8 });
    this.pen.fillRect(this.left + 2, row.top + 5, this.pen.measureText(scale).width + 6, 14);
    Object.assign(this.pen, { fillStyle: this.colors.faint, globalAlpha: 1 }).fillText(
      scale,
      this.left + 5,
      row.top + 13,
    );
  }

  /** @param {Span} span @param {number} top @param {number} height */
  band([from, to], top, height) {
    Object.assign(this.pen, { fillStyle: this.colors.link, globalAlpha: 0.15 });
    this.pen.fillRect(this.left + this.x(from), top, this.x(to) - this.x(from), height);
    this.pen.globalAlpha = 1;
  }
}
