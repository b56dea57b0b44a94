// Which samples, stacks and frames are shown.

import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { Chip, Toggle } from "./controls";
import { printable } from "./format";
import { inRange, selected, useAnswer, useSession } from "./session";

type Kind = "where" | "focus" | "ignore" | "exclude";

const KINDS: [Kind, title: string, hint: string][] = [
  ["where", "Where", "A label, such as comm=nginx, unit!=cron.service or exe=~.*java"],
  ["focus", "Focus", "Keep the stacks with a function that matches this regular expression"],
  ["ignore", "Ignore", "Drop the stacks with a function that matches"],
  ["exclude", "Exclude", "Give the time of the functions that match to their callers"],
];
const MOST_SUGGESTIONS = 50;

function useSuggestions(kind: Kind, text: string, isWanted: boolean): string[] {
  const session = useSession();
  const [prefix, key] = /^([^=!]+)(?:=~|!~|!=|=)/.exec(text) ?? [];
  const isLabel = kind === "where";
  const labels = useAnswer(
    "labels",
    isWanted && isLabel ? { ...inRange(session), group_by: key ? [key] : undefined } : undefined,
  );
  const table = useAnswer(
    "table",
    isWanted && !isLabel
      ? { ...selected(session), base_from: undefined, base_to: undefined, lines: false, sort: "total" }
      : undefined,
  );
  const all = isLabel
    ? (labels.isLoading ? [] : labels.answer?.entries)?.map(([it]) => (prefix ? prefix + it : `${it}=`))
    : table.answer?.rows.map((row) => row.cells[0] ?? "");
  return [...new Set(all)]
    .filter((it) => it.toLowerCase().includes(text.slice(prefix?.length).toLowerCase()))
    .slice(0, MOST_SUGGESTIONS);
}

export function Filters(): JSX.Element {
  const { state, update } = useSession();
  const [[kind, text], setInput] = useState<[Kind, string]>(["where", ""]);
  const [hasFocus, setFocus] = useState(false);
  const suggestions = useSuggestions(kind, text, hasFocus);
  const add = (event: Event) => {
    event.preventDefault();
    if (text.trim()) update({ [kind]: [...new Set([...state[kind], text.trim()])], zoom: "" });
    setInput([kind, ""]);
  };
  return (
    <div class="bar filters">
      <form onSubmit={add}>
        <select
          aria-label="Kind of filter"
          value={kind}
          onChange={(event) => setInput([event.currentTarget.value as Kind, text])}
        >
          {KINDS.map(([value, title]) => (
            <option key={value} value={value}>
              {title}
            </option>
          ))}
        </select>
        <input
          id="filter"
          aria-label="Filter"
          list="suggestions"
          autocomplete="off"
          spellcheck={false}
          placeholder={KINDS.find((it) => it[0] === kind)?.[2]}
          value={text}
          onInput={(event) => setInput([kind, event.currentTarget.value])}
          onFocus={() => setFocus(true)}
          onBlur={() => setFocus(false)}
        />
        <datalist id="suggestions">
          {suggestions.map((it) => (
            <option key={it} value={it} />
          ))}
        </datalist>
      </form>
      {KINDS.flatMap(([key]) =>
        state[key].map((it) => (
          <Chip
            key={key + it}
            text={printable(key === "where" ? it : `${key} ${it}`)}
            remove={() => update({ [key]: state[key].filter((other) => other !== it) })}
          />
        )),
      )}
      <span class="space" />
      <Toggle
        isOn={state.all_frames}
        set={(all_frames) => update({ all_frames, zoom: "" })}
        title="Also show the own frames of Python, Java and Node.js"
      >
        Runtime frames
      </Toggle>
      <Toggle
        isOn={state.lines}
        set={(lines) => update({ lines, zoom: "" })}
        title="A box or a row for each line, and not for each function"
      >
        By line
      </Toggle>
      <Toggle
        isOn={state.hide_kernel}
        set={(hide_kernel) => update({ hide_kernel, zoom: "" })}
        title="Give the kernel's time to the code that called it"
      >
        Hide kernel
      </Toggle>
    </div>
  );
}
