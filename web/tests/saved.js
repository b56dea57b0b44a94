// A saved page, which has no server.
import { explore, selectTheSpike, withPage } from "./browser.js";

await withPage(async (page) => {
  await explore(page);
  await selectTheSpike(page);
});
