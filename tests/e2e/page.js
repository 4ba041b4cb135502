// Runs inside a report's page, uses it as a reader would, and replaces it with what it saw.
(async () => {
  const settle = () => new Promise((done) => setTimeout(done, 20));
  const tracks = document.querySelector(".tracks canvas"), steps = document.querySelector("#steps canvas");
  const shown = () => document.querySelector("output").textContent;
  const at = (canvas, x, y) => {
    const box = canvas.getBoundingClientRect();
    return { clientX: box.left + x, clientY: box.top + y, bubbles: true, cancelable: true };
  };
  const colors = (canvas) => new Set(new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size;
  const seen = { first: shown() };
  document.querySelector("button").click();
  await settle();
  seen.whole = shown();

  tracks.dispatchEvent(new WheelEvent("wheel", { ...at(tracks, 600, 5), deltaY: -300 * Math.log(10) }));
  await settle();
  seen.zoomed = shown();
  tracks.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
  await settle();
  seen.panned = shown();
  if (steps.clientWidth) steps.dispatchEvent(new MouseEvent("click", at(steps, steps.clientWidth / 2, 100)));
  else document.querySelector("button").click();
  await settle();
  seen.last = shown();

  seen.tips = [];
  for (let y = 9; y < tracks.clientHeight; y += 18) {
    for (let x = 220; x < tracks.clientWidth; x += 20) {
      tracks.dispatchEvent(new PointerEvent("pointermove", at(tracks, x, y)));
      seen.tips.push(document.getElementById("tip").textContent.split("\n")[0]);
    }
  }
  seen.tips = [...new Set(seen.tips)];
  seen.painted = [...document.querySelectorAll("canvas")].map((canvas) => canvas.clientWidth > 0 && colors(canvas) > 3);
  seen.labels = [...document.querySelectorAll("td:last-child, option")].map((it) => it.textContent);
  seen.points = [...document.querySelectorAll(".point")].map((it) => it.textContent);
  seen.elements = document.querySelectorAll("img, script").length;
  seen.requests = performance.getEntriesByType("resource").length;
  document.body.textContent = "SEEN " + JSON.stringify(seen).replace(/[<>&\u00a0]/g, (it) => "\\u" + it.charCodeAt(0).toString(16).padStart(4, "0")) + " END";
})();
