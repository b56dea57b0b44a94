// Builds dist/ from page/. With --check, fails if what is committed differs.
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";

import { buildSync } from "esbuild";

const bundled = (entry) =>
  buildSync({ entryPoints: [entry], bundle: true, minify: true, write: false, target: "es2022" })
    .outputFiles[0].text;
const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;

const [script, style] = ["page/main.tsx", "page/style.css"].map(bundled);
const policy = [
  "default-src 'none'",
  `script-src ${hash(script)}`,
  `style-src ${hash(style)}`,
  "connect-src 'self'",
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
  "require-trusted-types-for 'script'",
].join("; ");
const licences = Object.keys(JSON.parse(readFileSync("package-lock.json", "utf8")).packages)
  .filter((path) => /node_modules\/(preact|d3-[a-z-]+|internmap)$/.test(path))
  .map(
    (path) => `${path.split("/").pop()}\n\n${readFileSync(`${path}/LICENSE`, "utf8").replaceAll("--", "-")}`,
  );

const files = {
  // A policy in the page itself cannot forbid frames.
  "dist/policy.txt": `${policy}; frame-ancestors 'none'\n`,
  "dist/page.html": `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>profd</title>
<style>${style}</style>
<div id="app"></div>
<noscript>This page needs JavaScript.</noscript>
<script id="profile" type="text/plain"><!--profile--></script>
<script>${script}</script>
<!-- The script includes these libraries.

${licences.join("\n")}-->
</html>
`,
};
for (const [path, text] of Object.entries(files)) {
  if (!process.argv.includes("--check")) {
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8") !== text) {
    console.error(`web/${path} does not match its source: run 'make web' and commit the result`);
    process.exitCode = 1;
  }
}
