// The profile inside a saved page, as src/saved.rs writes it.

import type { Summary } from "../api";

export type Frame = [
  function: string,
  withLine: string,
  binary: string,
  file: string,
  line: number,
  role: number,
];

export interface Stacks {
  frames: Frame[];
  /** Node n is the leaf of stack n + 1, and stack 0 is empty. */
  nodes: [caller: number, frame: number][];
  series: Record<string, string>[];
  samples: [series: number, stack: number][];
  /** Times are milliseconds from the profile's start. */
  spans: [sample: number, start: number, length: number, count: number, value: number][];
}

export interface Data {
  name: string;
  type: string | null;
  summary: Summary;
  all: Stacks;
  /** Without the runtimes' machinery, if there is any. */
  app: Stacks | null;
}

export async function unpack(base64: string): Promise<Data> {
  const bytes = Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(json).json()) as Data;
}
