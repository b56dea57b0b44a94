// The profctl commands that give what the page shows.

import type { Range } from "./api";
import { printable } from "./format";
import { graphed, type Session, typeOf } from "./session";

const quoted = (word: string): string =>
  /^[\w./:=,+-]+$/.test(word) ? word : `'${printable(word).replaceAll("'", `'\\''`)}'`;
const flag = (name: string, value: string): string => ` --${name}=${quoted(value)}`;
const iso = (time: number): string => new Date(time).toISOString().replace(".000", "");
const during = (range?: Range): string =>
  range ? flag("since", iso(range[0])) + flag("until", iso(range[1])) : "";

function selecting(session: Session): string {
  const type = typeOf(session) === session.about.type ? "" : flag("type", typeOf(session).replace("_", "-"));
  return (
    type +
    (["where", "focus", "ignore"] as const)
      .flatMap((key) => session.state[key].map((it) => flag(key, it)))
      .join("")
  );
}

/** Only a history has one. */
export function timelineCommand(
  session: Session,
  range: Range,
  label: string | undefined,
  step: number,
): string | undefined {
  const { about } = session;
  const options = (label ? flag("group-by", label) : "") + flag("step", `${step}ms`);
  return about.is_history
    ? `profctl timeline${about.arguments}${during(range)}${selecting(session)}${options}`
    : undefined;
}

export function profileCommand(session: Session): string {
  const { about, state } = session;
  const range = state.selection ?? (about.is_history ? session.range : state.range);
  const { callers, callees, inverted } = graphed(session);
  const [isTable, isLines] = [state.view === "table", state.view === "lines"];
  const options = [
    selecting(session),
    ...state.exclude.map((it) => flag("exclude", it)),
    state.all_frames && " --frames=all",
    state.hide_kernel && " --hide-kernel",
    state.lines && !isLines && " --lines",
    isTable && state.sort === "total" && " --children",
    ...(isTable || isLines
      ? []
      : [
          callers && flag("callers", callers),
          callees && flag("callees", callees),
          (inverted || callers) && !state.baseline && " --inverted",
          " -o profile.svg",
        ]),
  ]
    .filter(Boolean)
    .join("");
  const source = about.arguments + during(range);
  if (isLines)
    return `profctl annotate${options}${about.is_history ? source : during(range)} -- ${quoted(state.function)}${about.is_history ? "" : about.arguments}`;
  if (!state.baseline) return `profctl ${about.is_history ? "query" : "report"}${source}${options}`;
  const side = (it?: Range) =>
    about.is_history && it
      ? it.map(iso).join("..")
      : `<(profctl report${about.arguments}${during(it)} --format=pprof)`;
  return `profctl diff ${side(state.baseline)} ${side(range)}${about.is_history ? about.arguments : ""}${options}`;
}
