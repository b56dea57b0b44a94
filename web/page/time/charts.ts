// Three ways to draw a timeline's steps.

import { scaleLinear, scaleTime } from "d3-scale";

import type { Range, Timeline } from "../api";
import { fitted } from "../canvas";
import { heatColour, ink, SERIES_COUNT, seriesColour } from "../colours";
import { clock, day, duration, load, printable } from "../format";
import { at, clamp, most } from "../lists";

/** Room for the marks above a chart, and for its axis below. */
export const [TOP, BOTTOM] = [16, 20];
const [LEFT, RIGHT, HEIGHT, LANE] = [52, 12, 150, 18];

type Box = [x: number, y: number, width: number, height: number];

export interface Chart {
  timeline: Timeline;
  height: number;
  /** By how many steps an arrow key to the right moves. */
  stride: number;
  x(time: number): number;
  stepAt(x: number, y: number): number;
  boxes(range: Range): Box[];
  /** What is named at a place left of the plot. */
  nameAt?(x: number, y: number): string | undefined;
  draw(context: CanvasRenderingContext2D, isDark: boolean): void;
}

export const timeOf = ({ start, step }: Timeline, index: number): Range => [
  start + index * step,
  start + (index + 1) * step,
];

/** A sliver of a step could read as any load. */
const loadOf = ({ covered, step, scale }: Timeline, values: number[], index: number): number =>
  (scale * at(values, index)) / Math.max(at(covered, index), (step * 1e6) / 2);

function axis(context: CanvasRenderingContext2D, chart: Chart, isDark: boolean): void {
  const { start, step, values } = chart.timeline;
  const end = start + step * values.length;
  const ticks = scaleTime()
    .domain([start, end])
    .ticks((chart.x(end) - chart.x(start)) / 130)
    .map(Number);
  const [colours, isShort] = [ink(isDark), ticks.some((it) => it % 1000 !== 0)];
  [context.fillStyle, context.textAlign] = [colours.faint, "center"];
  for (const time of ticks.filter((it) => chart.x(it) < chart.x(end) - 24)) {
    const text = clock(time, isShort);
    context.fillRect(chart.x(time), chart.height - BOTTOM, 1, 3);
    context.fillText(text === "00:00:00" ? day(time) : text, chart.x(time), chart.height - 8);
  }
}

/** Hatches the time without history, and marks that with lost samples. */
function absences(context: CanvasRenderingContext2D, chart: Chart, isDark: boolean): void {
  const { timeline, height } = chart;
  const area = new Path2D();
  for (const gap of timeline.gaps) for (const box of chart.boxes(gap)) area.rect(...box);
  context.save();
  context.clip(area);
  context.beginPath();
  for (let x = -height; x < context.canvas.width; x += 8) {
    context.moveTo(x, height);
    context.lineTo(x + height, 0);
  }
  context.strokeStyle = ink(isDark).gap;
  context.stroke();
  context.restore();
  context.fillStyle = ink(isDark).alert;
  timeline.lost.forEach(
    (count, index) =>
      count > 0 && context.fillRect(chart.x(timeOf(timeline, index)[0]), height - BOTTOM, 4, 3),
  );
}

/** Time runs from left to right. */
function linear(timeline: Timeline, left: number, width: number, height: number): Omit<Chart, "draw"> {
  const count = timeline.values.length;
  const scale = scaleLinear(
    [timeline.start, timeline.start + count * timeline.step],
    [left, width - RIGHT],
  ).clamp(true);
  return {
    timeline,
    height,
    stride: 1,
    x: scale,
    stepAt: (x) => clamp(Math.floor((scale.invert(x) - timeline.start) / timeline.step), 0, count - 1),
    boxes: ([start, end]) =>
      scale(end) > scale(start)
        ? [[scale(start), TOP, Math.max(scale(end) - scale(start), 1), height - TOP - BOTTOM]]
        : [],
  };
}

function bar(chart: Chart, index: number): [x: number, width: number] {
  const [start, end] = timeOf(chart.timeline, index).map((it) => Math.round(chart.x(it))) as [number, number];
  return [start, Math.max(end - start - (end - start > 6 ? 1 : 0), 1)];
}

export function stacked(timeline: Timeline, width: number): Chart {
  const loads = timeline.values.map((_, index) => loadOf(timeline, timeline.values, index));
  const y = scaleLinear([0, most(loads) || 1], [HEIGHT - BOTTOM, TOP]).nice(3);
  const chart: Chart = {
    ...linear(timeline, LEFT, width, HEIGHT),
    draw(context, isDark) {
      context.textAlign = "right";
      for (const tick of y.ticks(3)) {
        context.fillStyle = ink(isDark).grid;
        context.fillRect(LEFT, Math.round(y(tick)), width - LEFT - RIGHT, 1);
        context.fillStyle = ink(isDark).faint;
        context.fillText(String(tick), LEFT - 8, y(tick));
      }
      loads.forEach((whole, index) => {
        const [[x, thickness], shown] = [bar(chart, index), timeline.series.slice(0, SERIES_COUNT)];
        let below = 0;
        // The rest lies on top.
        [...shown.map((it) => loadOf(timeline, it.values, index)), Infinity].forEach((part, position) => {
          const top = Math.min(below + part, whole);
          context.fillStyle = seriesColour(part === Infinity && position > 0 ? SERIES_COUNT : position);
          context.fillRect(x, y(top), thickness, y(below) - y(top));
          below = top;
        });
      });
      absences(context, chart, isDark);
      axis(context, chart, isDark);
    },
  };
  return chart;
}

/** Each column is a stretch of time, which runs from its bottom to its top. */
export function heatMap(timeline: Timeline, width: number, column: number): Chart {
  const { start, step, values } = timeline;
  const rows = Math.max(Math.round(column / step), 1);
  const skipped = Math.round((start % (rows * step)) / step);
  const [columns, height] = [Math.ceil((skipped + values.length) / rows), 200 + TOP + BOTTOM];
  const [cellWidth, cellHeight] = [(width - LEFT - RIGHT) / columns, 200 / rows];
  const place = (time: number) => clamp((time - start) / step, 0, values.length) + skipped;
  const cells = (first: number, end: number): Box => {
    const [x, next] = [0, 1].map((it) => Math.round(LEFT + (Math.floor(first / rows) + it) * cellWidth)) as [
      number,
      number,
    ];
    return [
      x,
      TOP + 200 - ((first % rows) + end - first) * cellHeight,
      Math.max(next - x, 1),
      (end - first) * cellHeight,
    ];
  };
  const chart: Chart = {
    timeline,
    height,
    stride: rows,
    x: (time) => LEFT + (place(time) / rows) * cellWidth,
    stepAt: (x, y) =>
      clamp(
        Math.floor((x - LEFT) / cellWidth) * rows +
          clamp(Math.floor((TOP + 200 - y) / cellHeight), 0, rows - 1) -
          skipped,
        0,
        values.length - 1,
      ),
    boxes([from, to]) {
      const found = [];
      for (let first = place(from); first < place(to); first = (Math.floor(first / rows) + 1) * rows) {
        found.push(cells(first, Math.min(place(to), (Math.floor(first / rows) + 1) * rows)));
      }
      return found;
    },
    draw(context, isDark) {
      const highest = most(values);
      values.forEach((value, index) => {
        context.fillStyle = heatColour(value / highest, isDark);
        if (value > 0) context.fillRect(...cells(skipped + index, skipped + index + 1));
      });
      [context.fillStyle, context.textAlign] = [ink(isDark).faint, "right"];
      for (const share of [0, 0.5, 1])
        context.fillText(share ? duration(share * rows * step) : "0", LEFT - 8, TOP + 200 * (1 - share));
      absences(context, chart, isDark);
      axis(context, chart, isDark);
    },
  };
  return chart;
}

/** One lane for each series, which is a thread. */
export function lanes(timeline: Timeline, width: number, names: Map<string, string>): Chart {
  const left = 220;
  const chart: Chart = {
    ...linear(timeline, left, width, TOP + BOTTOM + LANE * Math.max(timeline.series.length, 2)),
    nameAt: (x, y) => (x < left ? timeline.series[Math.floor((y - TOP) / LANE)]?.name : undefined),
    draw(context, isDark) {
      timeline.series.forEach(({ name, values }, lane) => {
        const y = TOP + lane * LANE;
        [context.fillStyle, context.textAlign] = [ink(isDark).text, "left"];
        context.fillText(
          fitted(context, printable(`${name} ${names.get(name) ?? ""}`), left - 16),
          8,
          y + LANE / 2,
        );
        context.fillStyle = ink(isDark).grid;
        context.fillRect(left, y + LANE - 2, width - left - RIGHT, 1);
        context.fillStyle = seriesColour(lane % SERIES_COUNT);
        values.forEach((value, index) => {
          const [[x, thickness], filled] = [
            bar(chart, index),
            clamp(loadOf(timeline, values, index), 0.08, 1) * (LANE - 3),
          ];
          if (value > 0) context.fillRect(x, y + LANE - 2 - filled, thickness, filled);
        });
      });
      absences(context, chart, isDark);
      axis(context, chart, isDark);
    },
  };
  return chart;
}

export function describe(timeline: Timeline, index: number, unit: string): string {
  if (at(timeline.covered, index) === 0) return "no history";
  const parts = timeline.series
    .map((it) => ({ name: it.name, load: loadOf(timeline, it.values, index) }))
    .filter((it) => it.load > 0);
  const leaders = parts
    .sort((one, other) => other.load - one.load)
    .slice(0, 3)
    .map((it) => `${printable(it.name) || "none"} ${load(it.load)}`);
  const lost = at(timeline.lost, index) > 0 ? [`${at(timeline.lost, index)} samples lost`] : [];
  return [`${load(loadOf(timeline, timeline.values, index))} ${unit}`, ...leaders, ...lost].join(" · ");
}
