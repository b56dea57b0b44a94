// The page of a collector, which has only whole windows.
import { explore, shows, SPIKE, url, WHOLE, withPage } from "./browser.js";

await withPage(async (page) => {
  await explore(page);
  await page.goto(`${url}#${WHOLE}&selection=${SPIKE}`);
  await shows(page, ".notice", "only whole windows");
});
