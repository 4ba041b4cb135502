// What the timeline and the plots share: pens, colours, ticks and the tooltip.
import { byId } from "./dom.js";

/** @param {string} name */
export const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** @param {string} id */
export const canvasOf = (id) => /** @type {HTMLCanvasElement} */ (byId(id));

/** Clears a canvas, and returns a pen that draws on it in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} height */
export function penFor(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

/** @param {number} low @param {number} high @param {number} count */
export function roundTicks(low, high, count) {
  const rough = Math.max((high - low) / Math.max(count, 1), 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return {
    step,
    ticks: Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step),
  };
}

/**
 * `describe` gives the text for a point of the target. Call the result when what lies under the pointer has changed.
 * @param {HTMLElement} target @param {(x: number, y: number) => string | undefined} describe
 */
export function addTip(target, describe) {
  const tip = byId("tip");
  /** @type {PointerEvent | undefined} */
  let last;
  function refresh() {
    if (!last) return;
    const { left, top } = target.getBoundingClientRect();
    tip.textContent = (target.offsetParent && describe(last.clientX - left, last.clientY - top)) || "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(0, Math.min(last.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.max(0, Math.min(last.clientY + 16, innerHeight - tip.offsetHeight))}px`;
  }
  target.addEventListener("pointermove", (event) => {
    last = event;
    refresh();
  });
  target.addEventListener("pointerleave", () => {
    last = undefined;
    tip.hidden = true;
  });
  return refresh;
}

/**
 * Draws again when the target's size or the theme changes. The result asks for that too, at most once a frame.
 * @param {HTMLElement} target @param {() => void} draw
 */
export function redrawing(target, draw) {
  let isDue = false;
  function ask() {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      if (target.offsetParent) draw();
    });
  }
  new ResizeObserver(ask).observe(target);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", ask);
  return ask;
}
