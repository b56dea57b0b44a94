// All that the page shows, which is kept after the # of its URL.

import { useEffect, useState } from "preact/hooks";

import type { Range } from "./api";

const LISTS = ["where", "focus", "ignore", "exclude"] as const;
const FLAGS = ["live", "all_frames", "lines", "hide_kernel"] as const;
const RANGES = ["range", "selection", "baseline"] as const;
const TEXTS = [
  "type",
  "last",
  "by",
  "time",
  "view",
  "graph",
  "function",
  "search",
  "zoom",
  "sort",
  "theme",
] as const;

export type State = Record<(typeof LISTS)[number], string[]> &
  Record<(typeof FLAGS)[number], boolean> &
  Record<(typeof RANGES)[number], Range | undefined> &
  Record<(typeof TEXTS)[number], string>;

/** `replace` adds no step for Back, as while one types. */
export type Update = (changes: Partial<State>, how?: "replace") => void;

function range(text: string | null): Range | undefined {
  const [start, end] = (text ?? "").split("-").map(Number);
  return start !== undefined && end !== undefined && Number.isSafeInteger(start + end) && start < end
    ? [start, end]
    : undefined;
}

function read(): State {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([
    ...LISTS.map((key) => [key, given.getAll(key)]),
    ...FLAGS.map((key) => [key, given.has(key)]),
    ...RANGES.map((key) => [key, range(given.get(key))]),
    ...TEXTS.map((key) => [key, given.get(key) ?? ""]),
  ]) as State;
}

function write(state: State): string {
  const pairs = [
    ...LISTS.flatMap((key) => state[key].map((it) => [key, it])),
    ...FLAGS.map((key) => [key, state[key] ? "1" : ""]),
    ...RANGES.map((key) => [key, state[key]?.map(Math.round).join("-") ?? ""]),
    ...TEXTS.map((key) => [key, state[key]]),
  ];
  return `#${new URLSearchParams(pairs.filter((it) => it[1]))}`;
}

export function useUrlState(): [State, Update] {
  const [state, setState] = useState(read);
  useEffect(() => {
    const follow = () => setState(read());
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);
  const update: Update = (changes, how) => {
    const url = write({ ...read(), ...changes });
    if (url !== (location.hash || "#"))
      history[how === "replace" ? "replaceState" : "pushState"](null, "", url);
    setState(read());
  };
  return [state, update];
}
