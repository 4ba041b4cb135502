// Starts the views, and switches between them.
import { startDetails } from "./details.js";
import { allOf, byId, markCurrent } from "./dom.js";
import { startFlame } from "./flame.js";
import { makeLink, startLinks } from "./links.js";
import { startOverview } from "./overview.js";
import { readAddress, state, watch } from "./state.js";
import { startTables } from "./tables.js";
import { startTimeline } from "./timeline.js";

for (const anchor of allOf("[data-tab]")) {
  const tab = anchor.dataset.tab ?? "";
  makeLink(anchor, () => ({ tab }));
  watch(["tab"], () => {
    byId(tab).hidden = state.tab !== tab;
    markCurrent(anchor, state.tab === tab);
  });
}
watch(["tab"], () => {
  byId("tip").hidden = true;
  // The link that led here is now hidden, and the keys are to work at once.
  const isFocusLost = !(/** @type {HTMLElement | null} */ (document.activeElement)?.offsetParent);
  if (state.tab === "timeline" && isFocusLost && document.hasFocus()) byId("slices").focus();
});
startLinks();
startOverview();
startTimeline();
startFlame();
startTables();
startDetails();
addEventListener("popstate", readAddress);
readAddress();
