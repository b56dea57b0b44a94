// The JSON API, as docs/reference/web.md describes it. Times are milliseconds since the Unix epoch.

export type Range = readonly [start: number, end: number];
/** Of two sides, and whether the difference is beyond noise. */
export type Change = readonly [before: number, after: number, isReal: boolean];

export const Role = { Application: 0, Library: 1, Runtime: 2, Kernel: 3, Marker: 4 } as const;

export interface Request {
  from?: number;
  to?: number;
  base_from?: number;
  base_to?: number;
  type?: string;
  where?: string[];
  focus?: string[];
  ignore?: string[];
  exclude?: string[];
  frames?: "all";
  lines?: boolean;
  hide_kernel?: boolean;
  group_by?: string[];
  step?: number;
  max_steps?: number;
  inverted?: boolean;
  callers?: string;
  callees?: string;
  function?: string;
  search?: string;
  sort?: "self" | "total";
  format?: string;
}

export interface About {
  name: string;
  arguments: string;
  is_history: boolean;
  range: Range | null;
  type: string;
  types: string[];
  now: number;
}

export interface Absences {
  gaps: Range[];
  hosts_with_gaps: string[];
  failed_hosts: { host: string; reason: string }[];
  lost_samples: number;
}

export interface Coverage extends Absences {
  range: Range | null;
  exact: boolean;
}

export interface Summary extends Coverage {
  measure: string;
  unit: string;
  samples: number;
  value: number;
  seconds: number;
  truncated_samples: number;
  pending_binaries: string[];
  missing_frames: { runtime: string; reason: string; programs: string[] }[];
  unnamed: { binary: string; value: number }[];
}

export interface Summarized {
  summary: Summary;
  base_summary?: Summary;
}

export interface Timeline extends Absences {
  start: number;
  step: number;
  /** What turns a value over its nanoseconds into a load. */
  scale: number;
  covered: number[];
  values: number[];
  lost: number[];
  series: { name: string; values: number[] }[];
}

/** In columns. Each frame comes after its parent, and the first is the root. */
export interface Tree extends Summarized {
  names: string[];
  name: number[];
  parent: number[];
  role: number[];
  value: number[];
  change?: Change[];
  omitted: number;
}

export interface Row {
  cells: string[];
  self?: number;
  total?: number;
  longest_wait?: number;
  change?: Change;
}

export interface Event {
  range: Range;
  kind: string;
  text: string;
  /** Of an OOM kill, with the time in which it grew. Without samples of that, `focus` picks the CPU time that shows it. */
  victim?: { host: string; pid: string; growth: Range; focus: string | null };
}

export interface LoadChange {
  kind: "spike" | "step";
  range: Range;
  before: number;
  after: number;
  host: string;
  comm: string;
  function: string;
  deploy: Event | null;
}

export interface Answers {
  about: About;
  coverage: Coverage;
  labels: { entries: [text: string, value: number][] };
  timeline: Timeline;
  flamegraph: Tree;
  matched: Summarized & { value: number };
  table: Summarized & { rows: Row[]; omitted: number };
  lines: Summarized & {
    function: string;
    lines: { file: string; line: number; self: number; total: number }[];
  };
  changes: { changes: LoadChange[]; events: Event[] };
}

export interface Source {
  ask<Call extends keyof Answers>(call: Call, request: Request, signal?: AbortSignal): Promise<Answers[Call]>;
  /** A saved page has none. */
  download?(request: Request): Promise<Blob>;
}

/** Trying again may help. */
export class Unavailable extends Error {}
