// The page of a daemon whose history has an OOM kill.
import { press, shows, url, WHOLE, withPage } from "./browser.js";

await withPage(async (page) => {
  await page.goto(`${url}#${WHOLE}&type=resident&view=table`);
  await shows(page, "body", "100 MiB resident on average");
  await page.locator(".changes button", { hasText: "OOM kill of shop (pid 7) at 100.0 MiB" }).click();
  await press(page, "Table");
  await shows(page, "tbody tr:first-child", /60 MiBhoard/);
  await shows(page, ".time", "MiB/s by");
});
