// The page of a daemon. It saves profile.html.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { explore, press, selectTheSpike, shows, start, url, WHOLE, withPage } from "./browser.js";

await withPage(async (page) => {
  await explore(page);
  await selectTheSpike(page);

  await page.goto(`${url}#${WHOLE}`);
  await page.locator(".changes button", { hasText: "shop › compact" }).click();
  await page.locator(".profile summary").click();
  await shows(page, ".profile code", `profctl query --since=${new Date(start + 123_400).toISOString()}`);

  await page.goto(`${url}#${WHOLE}`);
  for (const title of ["Folded", "Page"]) {
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, title)]);
    await download.saveAs(download.suggestedFilename());
  }
  assert.match(readFileSync("profile.folded", "utf8"), /main;compact 15\n/);

  await page.goto(`${url}#${WHOLE}&where=comm%3Dnobody`);
  await shows(page, ".empty", "No sample matches the filters");
  await page.goto(`${url}#${WHOLE}&focus=(`);
  await shows(page, "[role=alert]", "focus");
  await page.goto(`${url}#range=${start}-${start + 330_000}`);
  await shows(page, ".notice", "of this range has no history");

  await press(page, "Live");
  const ends = new Set();
  while (ends.size < 3)
    ends.add(new URL((await page.waitForRequest(/api\/flamegraph/)).url()).searchParams.get("to"));
});
