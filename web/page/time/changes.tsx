// The steps, spikes and events in the range.

import type { JSX } from "preact";

import type { Answers, Event, LoadChange } from "../api";
import { clock, duration, loadUnit, printable, signed } from "../format";
import { typeOf, useSession } from "../session";
import type { Mark } from "./plot";

const EVENT_TITLES: Record<string, string> = {
  new_build: "New build",
  throttled: "Throttling",
  oom_kill: "OOM kill",
};

const kind = ({ kind, range }: LoadChange): string =>
  kind === "spike" ? `spike of ${duration(range[1] - range[0])}` : "step";
const symbol = ({ kind, before, after }: LoadChange): string =>
  kind === "spike" ? "▲" : after > before ? "↗" : "↘";

export const marksOf = (found: Answers["changes"] | undefined): Mark[] => [
  ...(found?.changes ?? []).map((it) => ({
    range: it.range,
    symbol: symbol(it),
    text: `${kind(it)} in ${it.comm}`,
  })),
  ...(found?.events ?? []).map((it) => ({ ...it, symbol: "◆" })),
];

/** For a history it is always there, so that the chart keeps its width when the answer comes. */
export function Changes({ found }: { found: Answers["changes"] | undefined }): JSX.Element | null {
  const session = useSession();
  const show = ({ kind, range: [start, end] }: LoadChange) =>
    session.update({
      selection: [start, end],
      baseline: kind === "step" ? [2 * start - end, start] : undefined,
      zoom: "",
    });
  const explain = ({ range: [start, end], victim }: Event) =>
    session.update(
      victim
        ? {
            type: victim.focus ? "cpu" : "memory",
            focus: victim.focus ? [victim.focus] : [],
            hide_kernel: true,
            where: [`host=${victim.host}`, `pid=${victim.pid}`],
            selection: victim.growth,
            baseline: undefined,
            zoom: "",
          }
        : { selection: [start, Math.max(end, start + 60e3)], baseline: [start - 60e3, start], zoom: "" },
    );
  const isEmpty = marksOf(found).length === 0;
  if (isEmpty && !session.about.is_history) return null;
  return (
    <ul class="changes" aria-label="Changes and events">
      {isEmpty && found && <li class="faint">No spike, step or event in this range.</li>}
      {found?.changes.map((it, index) => (
        <li key={index}>
          <button onClick={() => show(it)} title={printable(it.deploy?.text ?? it.function)}>
            <span>
              <b class="alert">{symbol(it)}</b> <b>{signed(it.after - it.before)}</b>{" "}
              {loadUnit(typeOf(session))}, {kind(it)} <span class="faint">{clock(it.range[0])}</span>
            </span>
            <span class="name">{printable([it.host, it.comm, it.function].filter(Boolean).join(" › "))}</span>
          </button>
        </li>
      ))}
      {found?.events.slice(-20).map((it, index) => (
        <li key={`event ${index}`}>
          <button title={printable(it.text)} onClick={() => explain(it)}>
            <span>
              <b class="alert">◆</b> {EVENT_TITLES[it.kind]} <span class="faint">{clock(it.range[0])}</span>
            </span>
            <span class="name">{printable(it.text)}</span>
          </button>
        </li>
      ))}
    </ul>
  );
}
