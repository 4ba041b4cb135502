// Numbers as text, in the forms that the terminal uses. Times are nanoseconds since the recording began.

/** @param {number} ns */
export function duration(ns) {
  if (ns < 999.5) return `${Math.round(ns)} ns`;
  if (ns < 999_995) return `${(ns / 1e3).toFixed(2)} us`;
  return ns < 999_995_000 ? `${(ns / 1e6).toFixed(2)} ms` : `${(ns / 1e9).toFixed(2)} s`;
}

/** For the ticks of an axis, which are round. @param {number} ns */
export const roundDuration = (ns) => duration(ns).replace(/[\d.]+/, (digits) => String(Number(digits)));

/** @param {number} value */
export const counted = (value) => Math.round(value).toLocaleString("en-US");

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** With just enough digits to tell apart times that are `step` apart. @param {number} ns @param {number} step */
export function seconds(ns, step = 1) {
  return `${(ns / 1e9).toFixed(Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(step)))))} s`;
}

/** @param {number} value @param {string} unit */
export function quantity(value, unit) {
  if (unit === "MiB") return quantity(value * 2 ** 20, "B");
  if (unit !== "B") return `${counted(value)}${unit === "%" ? "" : " "}${unit}`;
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(value || 1) / 10)));
  return `${(value / 1024 ** power).toFixed(power && 2)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {Record<string, number>} */
const UNITS = {
  us: 1e3,
  ms: 1e6,
  s: 1e9,
  KiB: 2 ** 10,
  MiB: 2 ** 20,
  GiB: 2 ** 30,
  TiB: 2 ** 40,
  kB: 1e3,
  MB: 1e6,
  GB: 1e9,
  TB: 1e12,
};

/** The first number in a table's cell, in its smallest unit. @param {string} text */
export function parseQuantity(text) {
  const [, digits, unit] = /(-?\d[\d,.]*) ?([A-Za-z]*)/.exec(text) ?? [];
  return digits ? Number(digits.replaceAll(",", "")) * (UNITS[unit] ?? 1) : -Infinity;
}
