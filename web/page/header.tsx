// The source, the type and the range.

import type { JSX } from "preact";

import type { Range } from "./api";
import { Choice } from "./controls";
import { printable, times, TYPE_TITLES } from "./format";
import { typeOf, useSession } from "./session";

export const LENGTHS = new Map([
  ["1m", 60e3],
  ["5m", 300e3],
  ["15m", 900e3],
  ["1h", 3600e3],
  ["6h", 21_600e3],
  ["1d", 86_400e3],
  ["7d", 604_800e3],
]);

/** As an input for a local time has it. */
const local = (time: number): string =>
  new Date(time - new Date(time).getTimezoneOffset() * 60e3).toISOString().slice(0, 19);

function RangeForm({ range }: { range: Range }): JSX.Element {
  const { update } = useSession();
  const set = (end: 0 | 1, text: string) => {
    const time = new Date(text).getTime();
    const chosen: Range = end ? [range[0], time] : [time, range[1]];
    if (chosen[0] < chosen[1]) update({ range: chosen, last: "", live: false, selection: undefined });
  };
  return (
    <details class="share">
      <summary>{times(range)}</summary>
      <div class="popover">
        {([0, 1] as const).map((end) => (
          <label key={end}>
            {end ? "To" : "From"}{" "}
            <input
              type="datetime-local"
              step="1"
              defaultValue={local(range[end])}
              key={Math.floor(range[end] / 60e3)}
              onBlur={(event) =>
                event.currentTarget.value !== event.currentTarget.defaultValue &&
                set(end, event.currentTarget.value)
              }
            />
          </label>
        ))}
        <p class="faint">Times are in {Intl.DateTimeFormat().resolvedOptions().timeZone}.</p>
      </div>
    </details>
  );
}

export function Header(): JSX.Element {
  const session = useSession();
  const { about, state, update, range, isDark } = session;
  const anew = { range: undefined, selection: undefined, zoom: "" };
  return (
    <header class="bar">
      <h1>profd</h1>
      <span class="source" title={printable(about.name)}>
        {printable(about.name)}
      </span>
      {about.types.length > 1 && (
        <Choice
          name="Type"
          value={typeOf(session)}
          options={about.types.map((it) => [it, TYPE_TITLES[it] ?? it])}
          choose={(type) => update({ type, zoom: "" })}
        />
      )}
      <span class="space" />
      {range && <RangeForm range={range} />}
      {about.is_history && (
        <>
          <Choice
            name="The last"
            value={state.range ? "" : state.last || "1h"}
            options={[...LENGTHS.keys()].map((it) => [it, it])}
            choose={(last) => update({ ...anew, last })}
          />
          <button
            class="live"
            aria-pressed={state.live}
            onClick={() =>
              update(state.live ? { live: false } : { ...anew, live: true, last: state.last || "1m" })
            }
          >
            Live
          </button>
        </>
      )}
      <button onClick={() => update({ theme: isDark ? "light" : "dark" }, "replace")}>
        {isDark ? "Light" : "Dark"}
      </button>
    </header>
  );
}
