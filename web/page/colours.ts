// The colours of what is drawn on a canvas. Those of the rest are in style.css.

import type { Change } from "./api";
import { at } from "./lists";

export const ROLES = ["Application", "Library", "Runtime", "Kernel", "Process"];
const ROLE_HUES: [hue: number, saturation: number][] = [
  [20, 88],
  [46, 80],
  [135, 38],
  [208, 72],
  [220, 8],
];
const SERIES = ["#e8743b", "#3d8bdb", "#2fa877", "#b06ad4", "#e0b03a", "#d9577c", "#38b0bd", "#8a9a3c"];
export const SERIES_COUNT = SERIES.length;

export const ink = (isDark: boolean) =>
  isDark
    ? {
        text: "#e6e9ef",
        faint: "#9aa3b2",
        grid: "#2a303b",
        gap: "#5a647680",
        selection: "#6aa9ff",
        baseline: "#c792ea",
        alert: "#ff7b72",
        onFrame: "#f4f6fa",
        match: "#b13fc4",
      }
    : {
        text: "#1c2330",
        faint: "#5d6879",
        grid: "#e3e7ee",
        gap: "#aab3c280",
        selection: "#1f6feb",
        baseline: "#8e44c4",
        alert: "#c9302c",
        onFrame: "#1a1408",
        match: "#ee8cf5",
      };

export const seriesColour = (index: number): string => SERIES[index] ?? "#8b94a3";

/** `seed` varies it a little, so that neighbours can be told apart. */
export function roleColour(role: number, seed: number, isDark: boolean): string {
  const [hue, saturation] = at(ROLE_HUES, role);
  return `hsl(${hue + (seed % 9) - 4} ${saturation - (isDark ? saturation / 3 : 0)}% ${(isDark ? 31 : 68) + ((seed >> 4) % 9)}%)`;
}

export function changeColour([before, after, isReal]: Change, isDark: boolean): string {
  if (!isReal) return isDark ? "#3b424e" : "#dde1e7";
  const strength = Math.abs(after - before) / Math.max(before, after);
  return `hsl(${after > before ? 4 : 212} ${isDark ? 60 : 85}% ${isDark ? 28 + 16 * strength : 86 - 20 * strength}%)`;
}

/** `share` is from 0 to 1. */
export const heatColour = (share: number, isDark: boolean): string =>
  isDark
    ? `hsl(${5 + 45 * share} 90% ${16 + 50 * share}%)`
    : `hsl(${48 - 48 * share} 95% ${88 - 50 * share}%)`;
