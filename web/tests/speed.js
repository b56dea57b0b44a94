// For tests/benches/history.rs: how long the page takes to draw an hour, and then to zoom and to search.
import { gzipSync } from "node:zlib";

import { start, url, withPage } from "./browser.js";

const ROUNDS = 5;
const report = (what, times) => {
  const sorted = times.map(Math.round).sort((one, other) => one - other);
  console.log(`${what}: ${sorted[sorted.length >> 1]} ms (${sorted[0]} to ${sorted.at(-1)})`);
};
const drawn = () => performance.getEntriesByName("flame graph drawn")[0]?.startTime;

/** From a change of the URL's state, as a click or a key makes it, to the end of the drawing. */
function timeOf(action) {
  return new Promise((resolve) => {
    const began = performance.now();
    const observer = new PerformanceObserver((marks) => {
      observer.disconnect();
      resolve(marks.getEntries()[0].startTime - began);
    });
    observer.observe({ type: "mark" });
    const [canvas, search] = [document.querySelector(".flame canvas"), document.getElementById("search")];
    const { x, y, width } = canvas.getBoundingClientRect();
    if (action.search) Object.assign(search, { value: action.search }).dispatchEvent(new Event("input"));
    else
      canvas.dispatchEvent(
        new MouseEvent("click", { clientX: x + width / 2, clientY: y + 19 * action.row + 9 }),
      );
  });
}

await withPage(async (page) => {
  const [opened, zoomed, searched] = [[], [], []];
  const hour = `${url}#range=${start}-${start + 3_600_000}`;
  for (let round = 0; round < ROUNDS; round++) {
    await page.goto("about:blank");
    await page.goto(hour);
    opened.push(await (await page.waitForFunction(drawn, null, { polling: 200 })).jsonValue());
    await page.waitForLoadState("networkidle");
  }
  report("the first flame graph of an hour", opened);

  // The same stacks several times over, since a server leaves out narrow frames.
  await page.route("**/api/flamegraph*", async (route) => {
    const json = await (await route.fetch()).json();
    const [count, whole] = [json.name.length, json.value[0]];
    for (let offset = count - 1; json.name.length < 100_000; offset += count - 1) {
      for (let node = 1; node < count; node++) {
        json.parent.push(json.parent[node] && json.parent[node] + offset);
        for (const column of [json.name, json.role, json.value]) column.push(column[node]);
      }
      json.value[0] += whole;
    }
    console.log(`${count} frames were sent, and ${json.name.length} are shown`);
    await route.fulfill({ json });
  });
  await page.reload();
  await page.waitForFunction(drawn);
  await page.waitForLoadState("networkidle");
  for (let round = 0; round < 2 * ROUNDS; round++)
    zoomed.push(await page.evaluate(timeOf, { row: (round + 1) % 2 }));
  for (const search of ["a", "al", "all", "allo", "alloc"])
    searched.push(await page.evaluate(timeOf, { search }));
  report("a zoom", zoomed);
  report("a search", searched);
  console.log(
    `the page: ${gzipSync(await (await page.request.get(url)).body()).length >> 10} KiB compressed`,
  );
});
