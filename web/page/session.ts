// What every part of the page shares, and how they ask for answers.

import { createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useState } from "preact/hooks";

import { type About, type Answers, type Range, type Request, type Source, Unavailable } from "./api";
import type { State, Update } from "./state";

const RETRY_MILLISECONDS = 2000;

export interface Session {
  source: Source;
  about: About;
  state: State;
  update: Update;
  isDark: boolean;
  /** What the time axis spans. A file may not say. */
  range: Range | undefined;
  /** Live mode waits until this is empty. */
  pending: Set<unknown>;
}

export const SessionContext = createContext(undefined as unknown as Session);
export const useSession = (): Session => useContext(SessionContext);
export const typeOf = ({ state, about }: Session): string => state.type || about.type;

/** The samples on the time axis. */
export function inRange(session: Session): Request {
  const { state, range } = session;
  return { from: range?.[0], to: range?.[1], type: typeOf(session), where: state.where };
}

export const withStacks = (session: Session): Request => ({
  ...inRange(session),
  focus: session.state.focus,
  ignore: session.state.ignore,
});

/** The selected ones, as the view shows them. */
export function selected(session: Session): Request {
  const { selection, baseline, exclude, all_frames, lines, hide_kernel } = session.state;
  const [from, to] = selection ?? session.range ?? [];
  const view = { exclude, lines, hide_kernel, frames: all_frames ? ("all" as const) : undefined };
  return { ...withStacks(session), ...view, from, to, base_from: baseline?.[0], base_to: baseline?.[1] };
}

/** Those, in the shape of the flame graph. */
export function graphed(session: Session): Request {
  const { graph, function: name } = session.state;
  const around = (side: string) => (graph === side && name ? name : undefined);
  return {
    ...selected(session),
    inverted: graph === "inverted",
    callers: around("callers"),
    callees: around("callees"),
  };
}

interface Asked<Answer> {
  /** The last one, which stays while the next is on its way. */
  answer?: Answer;
  error?: Error;
  isLoading: boolean;
}

/** Asks nothing without a request. */
export function useAnswer<Call extends keyof Answers>(
  call: Call,
  request: Request | undefined,
): Asked<Answers[Call]> {
  const { source, pending } = useSession();
  const [outcome, setOutcome] = useState<{ answer?: Answers[Call]; error?: Error; key?: string }>({});
  const [attempt, setAttempt] = useState(0);
  const key = JSON.stringify(request);
  useLayoutEffect(() => {
    if (request === undefined) return;
    const asking = new AbortController();
    const finish = (next: Omit<typeof outcome, "key">) => {
      pending.delete(asking);
      if (!asking.signal.aborted)
        setOutcome((last) => ({
          key,
          answer: next.error instanceof Unavailable ? last.answer : undefined,
          ...next,
        }));
    };
    pending.add(asking);
    source.ask(call, request, asking.signal).then(
      (answer) => finish({ answer }),
      (error: Error) => finish({ error }),
    );
    return () => asking.abort();
  }, [call, key, attempt]);
  useEffect(() => {
    const timer =
      outcome.error instanceof Unavailable
        ? setTimeout(() => setAttempt(attempt + 1), RETRY_MILLISECONDS)
        : undefined;
    return () => clearTimeout(timer);
  }, [outcome]);
  return request === undefined ? { isLoading: false } : { ...outcome, isLoading: outcome.key !== key };
}
