import { render } from "preact";

import { App } from "./app";
import { Failure } from "./notices";
import { unpack } from "./saved/data";
import { saved } from "./saved/source";
import { server } from "./server";

async function start(root: HTMLElement): Promise<void> {
  const packed = document.getElementById("profile")?.textContent ?? "";
  try {
    const source = packed.startsWith("<") ? server : saved(await unpack(packed));
    render(<App source={source} about={await source.ask("about", {})} />, root);
  } catch (error) {
    render(<Failure error={new Error(`${(error as Error).message}. Then reload the page.`)} />, root);
  }
}

void start(document.getElementById("app") ?? document.body);
