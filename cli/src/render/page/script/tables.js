// Sorts and filters the report's tables, which are in the page's markup.
import { allOf, byId, element, fill } from "./dom.js";
import { parseQuantity } from "./format.js";
import { state, update, watch } from "./state.js";

const tables = allOf("#tables table").map((table) => ({
  table,
  headers: allOf("th", table),
  rows: allOf("tbody tr", table),
}));

/** A link to a step also has its time, which is left out here. @param {string} selector */
const withoutTime = (selector) => selector.replace(/^(step:\d+:\d+):.*/, "$1");

/** The rows that are about something, each with the title of its table and the names of its columns. @param {string} selector */
export function rowsAbout(selector) {
  return tables.flatMap(({ table, headers, rows }) => {
    const title = table.closest("section")?.querySelector("h2 span")?.textContent ?? "";
    const about = rows.filter(
      (row) => withoutTime(allOf("a", row)[0]?.dataset.select ?? "") === withoutTime(selector || "none"),
    );
    return about.map((row) => ({
      row,
      title,
      cells: allOf("td", row).map((cell, column) => [headers[column].textContent, cell.textContent]),
    }));
  });
}

/** For each table that is sorted, its column from 1, which is negative for ascending. */
const sortColumns = () =>
  new Map(state.sort.split(",").map((it) => /** @type {[number, number]} */ (it.split(":").map(Number))));

function sortTables() {
  for (const [number, { table, headers, rows }] of tables.entries()) {
    const signed = sortColumns().get(number) ?? 0;
    const column = Math.abs(signed) - 1;
    for (const [index, header] of headers.entries())
      header.ariaSort = index !== column ? null : signed > 0 ? "descending" : "ascending";
    /** @param {HTMLElement} row */
    const text = (row) => row.children[column]?.textContent ?? "";
    /** @param {HTMLElement} a @param {HTMLElement} b */
    const ascending = (a, b) =>
      column === headers.length - 1
        ? text(a).localeCompare(text(b), "en", { numeric: true })
        : parseQuantity(text(a)) - parseQuantity(text(b)) || 0;
    allOf("tbody", table)[0].append(...rows.toSorted((a, b) => (signed > 0 ? ascending(b, a) : ascending(a, b))));
  }
}

function filterTables() {
  const words = state.filter.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of tables.flatMap((it) => it.rows)) {
    // A link has the full name, of which the cell may show only a part.
    const name =
      `${row.lastElementChild?.textContent} ${allOf("a", row)[0]?.dataset.select?.replace(/^\w+:/, "") ?? ""}`.toLowerCase();
    row.hidden = !words.every((word) => name.includes(word));
  }
  for (const section of allOf("#tables section"))
    section.hidden = words.length > 0 && !section.querySelector("tbody tr:not([hidden])");
}

export function startTables() {
  for (const [number, { headers }] of tables.entries()) {
    for (const [index, header] of headers.entries()) {
      header.addEventListener("click", () => {
        const columns = sortColumns();
        const first = index === headers.length - 1 ? -index - 1 : index + 1;
        columns.set(number, columns.get(number) === first ? -first : first);
        update({ sort: [...columns].flatMap((it) => (it[1] ? it.join(":") : [])).join(",") });
      });
    }
  }
  const field = /** @type {HTMLInputElement} */ (byId("filter"));
  field.addEventListener("input", () => update({ filter: field.value }, "filter"));
  const titles = allOf("#tables h2 span");
  fill(
    byId("contents"),
    ...titles.map((it) =>
      element("button", { onclick: () => it.closest("section")?.scrollIntoView() }, it.textContent),
    ),
  );
  watch(["sort"], sortTables);
  watch(["filter"], () => {
    field.value = state.filter;
    filterTables();
  });
  watch(["select", "tab"], () => {
    const chosen = rowsAbout(state.select).map((it) => it.row);
    for (const row of tables.flatMap((it) => it.rows)) row.classList.toggle("chosen", chosen.includes(row));
    if (state.tab === "tables") chosen[0]?.scrollIntoView({ block: "center" });
  });
}
