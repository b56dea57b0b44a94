// The page as a whole.

import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";

import type { About, Range, Source } from "./api";
import { Filters } from "./filters";
import { printable } from "./format";
import { Header, LENGTHS } from "./header";
import { ProfilePanel } from "./profile/panel";
import { SessionContext } from "./session";
import { type State, useUrlState } from "./state";
import { TimePanel } from "./time/panel";

const LIVE_MILLISECONDS = 1000;
const SHORTCUTS: Record<string, string> = { "/": "search", f: "filter" };

/** The present by the server's clock, as of the last change of the range. */
function useNow(about: About, state: State, pending: Set<unknown>): number {
  const [[ahead], [tick, setTick]] = [useState(() => about.now - Date.now()), useState(0)];
  useEffect(() => {
    const advance = () => pending.size === 0 && !document.hidden && setTick((it) => it + 1);
    const timer = state.live ? setInterval(advance, LIVE_MILLISECONDS) : undefined;
    return () => clearInterval(timer);
  }, [state.live]);
  return useMemo(() => Date.now() + ahead, [tick, state.last, state.range === undefined]);
}

function useIsDark(theme: string): boolean {
  const system = useMemo(() => matchMedia("(prefers-color-scheme: dark)"), []);
  const [prefersDark, setPrefersDark] = useState(system.matches);
  useEffect(() => system.addEventListener("change", () => setPrefersDark(system.matches)), []);
  const isDark = theme ? theme === "dark" : prefersDark;
  useLayoutEffect(
    () => void (document.documentElement.style.colorScheme = isDark ? "dark" : "light"),
    [isDark],
  );
  return isDark;
}

function onKeyDown(event: KeyboardEvent): void {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const field =
    isTyping || event.ctrlKey || event.metaKey ? null : document.getElementById(SHORTCUTS[event.key] ?? "");
  if (field) event.preventDefault();
  field?.focus();
  if (event.key === "Escape") for (const menu of document.querySelectorAll("details")) menu.open = false;
}

export function App({ source, about }: { source: Source; about: About }): JSX.Element {
  const [state, update] = useUrlState();
  const [[pending], [isIdle, setIdle]] = [useState(() => new Set()), useState(false)];
  const [now, isDark] = [useNow(about, state, pending), useIsDark(state.theme)];
  const recent: Range = [now - (LENGTHS.get(state.last) ?? 3600e3), now];
  const range = state.range ?? (about.is_history ? recent : (about.range ?? undefined));
  useEffect(() => {
    document.title = `${printable(about.name)} · profd`;
    addEventListener("keydown", onKeyDown);
  }, []);
  return (
    <SessionContext.Provider value={{ source, about, state, update, isDark, range, pending }}>
      <Header />
      <Filters />
      <main>
        {range && <TimePanel range={range} isIdle={isIdle} />}
        <ProfilePanel onAnswered={() => setIdle(true)} />
      </main>
    </SessionContext.Provider>
  );
}
