// Names, numbers and times, as people read them.

import type { Change, Range, Summary } from "./api";

/** Names come from other people's processes, so what could reorder or hide text is spelled out. */
export const printable = (name: string): string =>
  name.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);

export const percent = (part: number, whole: number): string =>
  `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;

const short = (value: number): string => String(Number(value.toPrecision(3)));

export function duration(milliseconds: number): string {
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ] as const;
  const [length, unit] = units.find((it) => milliseconds >= it[0]) ?? [1, "ms"];
  return `${short(milliseconds / length)} ${unit}`;
}

export function amount(value: number, unit: string, seconds: number): string {
  if (unit === "kibibyte_seconds") return amount((1024 * value) / (seconds || 1), "bytes", seconds);
  if (unit === "nanoseconds") return duration(value / 1e6);
  if (unit !== "bytes") return Math.round(value).toLocaleString("en");
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${short(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const TIMES: Record<string, string> = { cpu: "CPU", off_cpu: "Off-CPU", wall: "Wall" };
export const TYPE_TITLES: Record<string, string> = {
  ...TIMES,
  memory: "Memory growth",
  resident: "Resident size",
  alloc: "Allocations",
  heap: "Live heap",
};

export const loadScale = (unit: string): number =>
  ({ bytes: 1e9 / 2 ** 20, kibibyte_seconds: 1e9 / 1024 })[unit] ?? 1;
export const loadUnit = (type: string): string =>
  ({ cpu: "cores", resident: "MiB" })[type] ?? (type in TIMES ? "threads" : "MiB/s");
export const load = (value: number): string => value.toFixed(value < 0.095 ? 3 : 2);
export const signed = (value: number): string => (value < 0 ? "−" : "+") + load(Math.abs(value));

export const verdict = ([before, after, isReal]: Change): string =>
  isReal ? (after > before ? "hotter" : "colder") : "noise";

export function clock(time: number, withMilliseconds = false): string {
  const parts = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
  return new Date(time).toLocaleTimeString("en", {
    ...parts,
    fractionalSecondDigits: withMilliseconds ? 3 : undefined,
  });
}

export const day = (time: number): string =>
  new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });

export function times([start, end]: Range): string {
  const isShort = end - start < 10_000 && (start % 1000 !== 0 || end % 1000 !== 0);
  return `${day(start)}, ${clock(start, isShort)} to ${day(start) === day(end) ? "" : `${day(end)}, `}${clock(end, isShort)}`;
}

export function headline({ value, unit, measure, samples, seconds }: Summary): string {
  const [title, all] = [TIMES[measure], amount(value, unit, seconds)];
  if (measure === "resident") return `${all} resident on average`;
  if (title === undefined)
    return `${all}${unit === "bytes" || unit === "nanoseconds" ? " of" : ""} ${TYPE_TITLES[measure]?.toLowerCase() ?? printable(measure)}`;
  const mean = seconds > 0 ? `, ${load(value / 1e9 / seconds)} ${loadUnit(measure)}` : "";
  return `${all} of ${title} time in ${samples.toLocaleString("en")} samples${mean}`;
}
