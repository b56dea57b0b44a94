// Selects and views a saved page's samples, as the query engine does for a server.

import { type Request, Role } from "../api";
import { at } from "../lists";
import type { Data, Frame, Stacks } from "./data";

export interface Sample {
  labels: Record<string, string>;
  /** From the root. */
  frames: Frame[];
  count: number;
  value: number;
}

interface Span {
  sample: Sample;
  start: number;
  length: number;
  count: number;
  value: number;
}

export const label = (labels: Record<string, string>, key: string): string =>
  Object.hasOwn(labels, key) ? (labels[key] ?? "") : "";

function matcher(condition: string): (labels: Record<string, string>) => boolean {
  const [, key, operator, value] = /^\s*([^=!\s]+)\s*(=~|!~|!=|=)(.*)$/s.exec(condition) ?? [];
  if (key === undefined || operator === undefined || value === undefined) {
    throw new Error(`${condition}: expected a condition such as comm=nginx or exe=~.*java`);
  }
  const pattern = operator.endsWith("~") ? new RegExp(`^(?:${value})$`, "s") : undefined;
  return (labels) =>
    (pattern?.test(label(labels, key)) ?? label(labels, key) === value) !== operator.startsWith("!");
}

/** Tests each frame once. A name that was copied from a table matches too. */
export function anyOf(patterns: string[] = []): (frame: Frame) => boolean {
  const [expressions, known] = [patterns.map((it) => new RegExp(it)), new Map<Frame, boolean>()];
  return (frame) => {
    const names = [frame[0], frame[1], frame[0].replace(/ \([^()]*\)$/, "")];
    const isMatch =
      known.get(frame) ??
      (patterns.includes(frame[0]) || expressions.some((it) => names.some((name) => it.test(name))));
    known.set(frame, isMatch);
    return isMatch;
  };
}

function framesOf({ nodes, frames }: Stacks, stack: number): Frame[] {
  const found = [];
  for (let rest = stack; rest > 0; rest = at(nodes, rest - 1)[0])
    found.push(at(frames, at(nodes, rest - 1)[1]));
  return found.reverse();
}

/** The parts of the spans that lie in the request's range. */
export function spans(data: Data, request: Request): Span[] {
  const stacks = request.frames === "all" ? data.all : (data.app ?? data.all);
  const conditions = (request.where ?? []).map(matcher);
  const [focus, ignore, exclude] = [anyOf(request.focus), anyOf(request.ignore), anyOf(request.exclude)];
  const hasType = (labels: Record<string, string>) =>
    data.type !== "wall" || request.type === "wall" || "state" in labels === (request.type !== "cpu");
  const isTaken = stacks.series.map((labels) => hasType(labels) && conditions.every((it) => it(labels)));
  const samples = stacks.samples.map(([series, stack]): Sample | undefined => {
    if (!at(isTaken, series)) return undefined;
    const all = framesOf(stacks, stack);
    if ((request.focus?.length && !all.some(focus)) || all.some(ignore)) return undefined;
    const frames = all.filter((it) => !exclude(it) && !(request.hide_kernel && it[5] === Role.Kernel));
    return { labels: at(stacks.series, series), frames, count: 0, value: 0 };
  });
  const origin = data.summary.range?.[0] ?? 0;
  const [from, to] = [request.from ?? -Infinity, request.to ?? Infinity];
  return stacks.spans.flatMap(([position, offset, whole, count, value]) => {
    const [sample, start] = [samples[position], Math.max(origin + offset, from)];
    const length = Math.min(origin + offset + whole, to) - start;
    const share = whole > 0 ? length / whole : Number(length === 0 && start < to);
    return sample && share > 0 ? [{ sample, start, length, count: count * share, value: value * share }] : [];
  });
}

export function sums(all: Span[]): Sample[] {
  for (const { sample, count, value } of all) {
    sample.count += count;
    sample.value += value;
  }
  return [...new Set(all.map((it) => it.sample))];
}

/** The frame whose own time a sample is. That of a wait is the last user code before it. */
export const ownFrame = ({ labels, frames }: Sample): Frame | undefined =>
  ("state" in labels ? frames.findLast((it) => it[5] < Role.Kernel) : undefined) ?? frames.at(-1);
