// Opens the page in Chromium. tests/tests/fleet/web.rs makes up the history, and runs the scripts here
// with the page's URL and the history's start.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

export const [url, start] = [process.argv[2], 1000 * Number(process.argv[3])];
export const HOSTILE = "</script><img src=x onerror=alert(1)>";
export const WHOLE = `range=${start}-${start + 300_000}`;
export const SPIKE = `${start + 123_400}-${start + 123_700}`;

/** Also fails on an error in the page, a dialog, or a request to anywhere else. */
export async function withPage(test) {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--no-proxy-server"] });
  const [page, faults] = [await browser.newPage({ viewport: { width: 1280, height: 800 } }), []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on(
    "console",
    (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()),
  );
  try {
    await test(page);
  } catch (error) {
    console.error(await page.locator("body").innerText(), faults);
    throw error;
  } finally {
    await browser.close();
  }
  assert.deepEqual(faults, []);
}

export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** What works the same for any source. */
export async function explore(page) {
  await page.goto(`${url}#${WHOLE}`);
  await shows(page, ".time .legend", "dbshop");

  await page.locator(".flame canvas").focus();
  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await shows(page, ".foot .detail", /^8\d\.\d%, 5 min · sort/);
  await press(page, "Lines");
  await shows(page, "tbody tr", /5 min40shop\.c/);
  await page.goBack();
  await page.goBack();

  await page.locator("body").press("f");
  await page.keyboard.type("comm=s");
  await page.locator('#suggestions option[value="comm=shop"]').waitFor({ state: "attached" });
  await page.keyboard.type("hop\n");
  await page.locator("#search").fill("render");
  await shows(page, ".matched", /Matched 7\d\.\d%/);
  await page.locator("#search").fill("");
  await press(page, "Table");
  await page.reload();
  await shows(page, "tbody tr:nth-child(2)", HOSTILE);
  assert.equal(await page.locator("img").count(), 0);
}

/** What needs the samples' times. */
export async function selectTheSpike(page) {
  await page.goto(`${url}#range=${start + 120_000}-${start + 130_000}&time=heatmap`);
  await shows(page, ".time", "in steps of 20 ms");
  // Ten columns of a second, each of which runs upwards.
  const { x, y, width } = await page.locator(".plot .picture").boundingBox();
  const at = (second, share) => [x + 52 + ((width - 64) * (second + 0.5)) / 10, y + 216 - 200 * share];
  await page.mouse.move(...at(3, 0.41));
  await page.mouse.down();
  await page.mouse.move(...at(3, 0.69));
  await page.mouse.up();
  await page.waitForURL((it) => it.hash.includes(`selection=${SPIKE}`));
  await press(page, "Table");
  for (const name of ["compact", "sort"]) await shows(page, "tbody tr", new RegExp(`300 ms${name}`));

  await page.goto(`${url}#${WHOLE}&view=table&baseline=${start}-${start + 60_000}&selection=${SPIKE}`);
  await shows(page, "tbody tr:first-child", /\+1\.00hotter.*compact/);
  await press(page, "Threads");
  await shows(page, ".time[aria-busy=false]", "in steps of");
}
