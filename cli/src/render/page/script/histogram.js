// The distribution of the durations of a kernel, a range or a call.
import { addTip, color, penFor } from "./canvas.js";
import { element } from "./dom.js";
import { counted, duration } from "./format.js";

const BARS_HEIGHT = 64;

/** @param {import("./data.js").Histogram} histogram */
export function histogramOf({ low, high, counts }) {
  const canvas = element("canvas", { role: "img", ariaLabel: `Durations from ${duration(low)} to ${duration(high)}` });
  /** @param {number} bin */
  const edge = (bin) => duration(low * (high / low) ** (bin / counts.length));
  requestAnimationFrame(() => {
    const [pen, width, most] = [penFor(canvas, BARS_HEIGHT + 18), canvas.clientWidth, Math.max(...counts)];
    pen.fillStyle = color("compute");
    for (const [bin, count] of counts.entries()) {
      const height = count && Math.max(2, (BARS_HEIGHT * count) / most);
      pen.fillRect((bin * width) / counts.length, BARS_HEIGHT - height, width / counts.length - 1, height);
    }
    pen.fillStyle = color("faint");
    pen.fillRect(0, BARS_HEIGHT, width, 1);
    for (const [place, textAlign] of /** @type {const} */ (["left", "center", "right"]).entries()) {
      Object.assign(pen, { textAlign }).fillText(
        edge((place * counts.length) / 2),
        (place * width) / 2,
        BARS_HEIGHT + 11,
      );
    }
  });
  addTip(canvas, (x) => {
    const bin = Math.floor((x / canvas.clientWidth) * counts.length);
    return bin in counts ? `${counted(counts[bin])} from ${edge(bin)} to ${edge(bin + 1)}` : undefined;
  });
  return canvas;
}
