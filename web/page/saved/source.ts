// Answers the page's calls from the profile inside it.

import {
  type Answers,
  type Change,
  type Request,
  Role,
  type Row,
  type Source,
  type Summary,
  type Tree,
} from "../api";
import { loadScale } from "../format";
import { at, entry, sum } from "../lists";
import type { Data, Frame } from "./data";
import { anyOf, label, ownFrame, type Sample, spans, sums } from "./select";

interface Side {
  samples: Sample[];
  summary: Summary;
}

function side(data: Data, request: Request): Side {
  const [samples, whole] = [sums(spans(data, request)), data.summary.range];
  const range =
    whole && ([Math.max(whole[0], request.from ?? 0), Math.min(whole[1], request.to ?? Infinity)] as const);
  const counted = (all: Sample[]) => Math.round(sum(all.map((it) => it.count)));
  const summary = {
    ...data.summary,
    range,
    seconds: Math.min(data.summary.seconds, range ? Math.max(range[1] - range[0], 0) / 1000 : Infinity),
    samples: counted(samples),
    truncated_samples: counted(samples.filter((it) => it.frames[0]?.[0] === "[truncated]")),
    value: sum(samples.map((it) => it.value)),
    unnamed: [],
  };
  return { samples, summary };
}

/** The selection, after any baseline. */
function sides(data: Data, request: Request): Side[] {
  const baseline =
    request.base_from === undefined ? [] : [{ ...request, from: request.base_from, to: request.base_to }];
  return [...baseline, request].map((it) => side(data, it));
}

const summaries = (all: Side[]) => ({
  summary: at(all, all.length - 1).summary,
  base_summary: all.at(-2)?.summary,
});

/** The likelihood-ratio test of `profctl diff`, for one of so many questions. */
function compare(all: Side[], values: number[], tests: number): Change {
  const parts = all.map(({ summary }, index) => {
    const period = Math.max(summary.value / Math.max(summary.samples, 1), 1e6);
    return {
      count: at(values, index) / period,
      exposure: summary.seconds / period,
      load: (loadScale(summary.unit) * at(values, index)) / summary.seconds / 1e9,
    };
  });
  const rate = sum(parts.map((it) => it.count)) / sum(parts.map((it) => it.exposure));
  const ratio = sum(
    parts.map(({ count, exposure }) => (count > 0 ? count * Math.log(count / (rate * exposure)) : 0)),
  );
  return [at(parts, 0).load, at(parts, 1).load, ratio > Math.log((2 * tests) / 0.05)];
}

const nameOf = (frame: Frame, request: Request) => frame[request.lines ? 1 : 0];

function path({ labels, frames }: Sample, request: Request): Frame[] | undefined {
  const wanted = request.callers ?? request.callees;
  if (wanted !== undefined) {
    const outermost = frames.findIndex((it) => it[0] === wanted || it[1] === wanted);
    if (outermost < 0) return undefined;
    return request.callers === undefined ? frames.slice(outermost) : frames.slice(0, outermost + 1).reverse();
  }
  if (request.inverted) return frames.toReversed();
  const process = label(labels, "comm");
  return process ? [[process, process, "", "", 0, Role.Marker], ...frames] : frames;
}

interface Node {
  role: number;
  values: number[];
  children: Map<string, Node>;
}

function flamegraph(data: Data, request: Request): Tree {
  const all = sides(data, request);
  const node = (role: number): Node => ({ role, values: all.map(() => 0), children: new Map() });
  const root = node(Role.Marker);
  all.forEach(({ samples }, index) => {
    for (const sample of samples) {
      const frames = path(sample, request);
      const add = (to: Node) => {
        to.values[index] = at(to.values, index) + sample.value;
        return to;
      };
      frames?.reduce(
        (parent, it) => add(entry(parent.children, nameOf(it, request), () => node(it[5]))),
        add(root),
      );
    }
  });
  const flat: [name: string, node: Node, parent: number][] = [["all", root, 0]];
  for (const [position, [, { children }]] of flat.entries()) {
    for (const [name, child] of [...children].sort((one, other) => (one[0] < other[0] ? -1 : 1)))
      flat.push([name, child, position]);
  }
  const change = all.length > 1 ? flat.map((it) => compare(all, it[1].values, flat.length)) : undefined;
  const names = new Map<string, number>();
  const name = flat.map((it) => entry(names, it[0], () => names.size));
  const value = change?.map((it) => it[0] + it[1]) ?? flat.map((it) => at(it[1].values, 0));
  const columns = {
    name,
    value,
    change,
    parent: flat.map((it) => it[2]),
    role: flat.map((it) => it[1].role),
  };
  return { ...columns, ...summaries(all), names: [...names.keys()], omitted: 0 };
}

function table(data: Data, request: Request): Answers["table"] {
  const all = sides(data, request);
  const found = new Map<string, { cells: string[]; self: number[]; total: number[] }>();
  const row = (cells: string[]) =>
    entry(found, cells.join("\0"), () => ({ cells, self: all.map(() => 0), total: all.map(() => 0) }));
  const of = (frame: Frame) => row([nameOf(frame, request), frame[2]]);
  all.forEach(({ samples }, index) => {
    for (const sample of samples) {
      const labelled = request.group_by && row(request.group_by.map((key) => label(sample.labels, key)));
      const own = ownFrame(sample);
      const add = (values: number[]) => (values[index] = at(values, index) + sample.value);
      for (const it of new Set(labelled ? [labelled] : sample.frames.map(of))) add(it.total);
      const self = labelled ?? (own && of(own));
      if (self) add(self.self);
    }
  });
  const key = request.sort ?? "self";
  const rows = [...found.values()].map((it): Row =>
    all.length > 1
      ? { cells: it.cells.slice(0, 1), change: compare(all, it[key], found.size) }
      : { cells: it.cells, self: it.self[0], total: it.total[0] },
  );
  const rank = (it: Row) =>
    it.change ? Math.abs(it.change[1] - it.change[0]) + (it.change[2] ? 1e9 : 0) : (it[key] ?? 0);
  return { rows: rows.sort((one, other) => rank(other) - rank(one)), omitted: 0, ...summaries(all) };
}

function lines(data: Data, request: Request): Answers["lines"] {
  const { samples, summary } = side(data, request);
  const found = new Map<string, Answers["lines"]["lines"][number]>();
  const isIn = (frame: Frame) => frame[0] === request.function || frame[1] === request.function;
  const of = ([, , , file, line]: Frame) =>
    entry(found, `${file}:${line}`, () => ({ file, line, self: 0, total: 0 }));
  for (const sample of samples) {
    const own = ownFrame(sample);
    for (const it of new Set(sample.frames.filter(isIn).map(of))) it.total += sample.value;
    if (own && isIn(own)) of(own).self += sample.value;
  }
  const all = [...found.values()].sort(
    (one, other) => one.file.localeCompare(other.file) || one.line - other.line,
  );
  return { function: request.function ?? "", lines: all, summary };
}

function totals(samples: Sample[], keys: (sample: Sample) => string[]): [string, number][] {
  const found = new Map<string, number>();
  for (const sample of samples)
    for (const key of keys(sample)) found.set(key, (found.get(key) ?? 0) + sample.value);
  return [...found].sort((one, other) => other[1] - one[1]);
}

function timeline(data: Data, request: Request): Answers["timeline"] {
  const [first, last] = data.summary.range ?? [0, 1];
  const step = data.summary.exact ? (request.step ?? 1000) : last - first;
  const start = data.summary.exact ? Math.floor((request.from ?? first) / step) * step : first;
  const zeros = () =>
    new Array<number>(Math.max(Math.ceil(((request.to ?? last) - start) / step), 1)).fill(0);
  const spread = (values: number[], from: number, length: number, value: number) => {
    for (let it = Math.max(Math.floor((from - start) / step), 0); it < values.length; it++) {
      const part = Math.min(from + length, start + (it + 1) * step) - Math.max(from, start + it * step);
      values[it] = at(values, it) + (length > 0 ? (value * Math.max(part, 0)) / length : value);
      if (start + (it + 1) * step >= from + length) break;
    }
  };
  const [all, key, values, covered] = [spans(data, request), request.group_by?.[0], zeros(), zeros()];
  const largest = key === undefined ? [] : totals(sums(all), (it) => [label(it.labels, key)]).slice(0, 40);
  const series = new Map(largest.map(([name]) => [name, zeros()]));
  for (const span of all) {
    for (const to of [values, series.get(label(span.sample.labels, key ?? ""))])
      if (to) spread(to, span.start, span.length, span.value);
  }
  spread(covered, first, last - first, (last - first) * 1e6);
  return {
    ...data.summary,
    start,
    step,
    scale: loadScale(data.summary.unit),
    covered,
    values,
    lost: zeros(),
    series: [...series].map(([name, values]) => ({ name, values })),
  };
}

export function saved(data: Data): Source {
  const type = data.type ?? "cpu";
  const calls: { [Call in keyof Answers]: (data: Data, request: Request) => Answers[Call] } = {
    about: () => {
      const [name, types] = [
        data.name || "A saved profile",
        type === "wall" ? ["cpu", "off_cpu", "wall"] : [type],
      ];
      return {
        name,
        arguments: "",
        is_history: false,
        range: data.summary.range,
        type,
        types,
        now: Date.now(),
      };
    },
    coverage: () => data.summary,
    labels: (_, request) => {
      const key = request.group_by?.[0];
      const keys = ({ labels }: Sample) =>
        key === undefined ? Object.keys(labels) : [label(labels, key)].filter(Boolean);
      return { entries: totals(side(data, request).samples, keys) };
    },
    matched: (_, request) => {
      const [{ samples, summary }, isMatch] = [side(data, request), anyOf([request.search ?? ""])];
      const shown = samples
        .map((it) => ({ frames: path(it, request), value: it.value }))
        .filter((it) => it.frames);
      const value = sum(shown.filter((it) => it.frames?.some(isMatch)).map((it) => it.value));
      return { value, summary: { ...summary, value: sum(shown.map((it) => it.value)) } };
    },
    changes: () => ({ changes: [], events: [] }),
    timeline,
    flamegraph,
    table,
    lines,
  };
  return { ask: (call, request) => Promise.resolve().then(() => calls[call](data, request)) };
}
