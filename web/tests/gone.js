// The page of a daemon that has stopped.
import { shows, url, withPage } from "./browser.js";

await withPage(async (page) => {
  await page.goto(url);
  await shows(page, "[role=alert]", "Trying again");
});
