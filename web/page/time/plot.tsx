// Draws a chart, and lets the pointer and the keys select a range on it.

import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import type { Range } from "../api";
import { prepare } from "../canvas";
import { ink } from "../colours";
import { loadUnit, printable, times } from "../format";
import { clamp } from "../lists";
import { typeOf, useSession } from "../session";
import { type Chart, describe, timeOf, TOP } from "./charts";

export interface Mark {
  range: Range;
  symbol: string;
  text: string;
}

const HELP =
  "Drag to select a range, and hold Shift for one to compare it with. Or use the arrow keys, with Shift to select.";

export function Plot({ chart, width, marks }: { chart: Chart; width: number; marks: Mark[] }): JSX.Element {
  const session = useSession();
  const { state, update, isDark } = session;
  const [picture, overlay] = [useRef<HTMLCanvasElement>(null), useRef<HTMLCanvasElement>(null)];
  const [cursor, setCursor] = useState<number>();
  /** The time at which a drag or a selection by keys began. */
  const [anchor, setAnchor] = useState<{ time: Range; key: "selection" | "baseline" }>();
  const { timeline } = chart;
  const step = cursor === undefined ? undefined : clamp(cursor, 0, timeline.values.length - 1);
  const spanned = (from: Range, to: number): Range => [
    Math.min(from[0], timeOf(timeline, to)[0]),
    Math.max(from[1], timeOf(timeline, to)[1]),
  ];
  const shown = {
    ...state,
    ...(anchor && step !== undefined && { [anchor.key]: spanned(anchor.time, step) }),
  };

  useLayoutEffect(() => {
    const context = prepare(picture.current, width, chart.height);
    if (context) chart.draw(context, isDark);
  }, [chart, isDark]);
  useLayoutEffect(() => {
    const [context, colours] = [prepare(overlay.current, width, chart.height), ink(isDark)];
    if (!context) return;
    const paint = (range: Range | undefined, colour: string, alpha: number) => {
      const boxes = range ? chart.boxes(range) : [];
      [context.fillStyle, context.strokeStyle, context.globalAlpha] = [colour, colour, alpha];
      for (const box of boxes) context.fillRect(...box);
      context.globalAlpha = 1;
      if (boxes.length <= 2 && alpha > 0.2) for (const box of boxes) context.strokeRect(...box);
    };
    paint(shown.baseline, colours.baseline, 0.22);
    paint(shown.selection, colours.selection, 0.22);
    paint(step === undefined ? undefined : timeOf(timeline, step), colours.text, 0.2);
    [context.fillStyle, context.textAlign] = [colours.alert, "center"];
    for (const mark of marks.filter((it) => chart.boxes(it.range).length > 0))
      context.fillText(mark.symbol, chart.x(mark.range[0]), TOP / 2);
  });

  const stepOf = (event: PointerEvent) => chart.stepAt(event.offsetX, event.offsetY);
  const onPointerDown = (event: PointerEvent) => {
    const thread = chart.nameAt?.(event.offsetX, event.offsetY);
    if (thread !== undefined) return update({ where: [...new Set([...state.where, `tid=${thread}`])] });
    overlay.current?.setPointerCapture(event.pointerId);
    setCursor(stepOf(event));
    setAnchor({ time: timeOf(timeline, stepOf(event)), key: event.shiftKey ? "baseline" : "selection" });
  };
  const commit = (last: number | undefined) => {
    if (anchor && last !== undefined) update({ [anchor.key]: spanned(anchor.time, last), zoom: "" });
    setAnchor(undefined);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const count = timeline.values.length;
    const moves: Record<string, number> = {
      ArrowLeft: -chart.stride,
      ArrowRight: chart.stride,
      ArrowUp: 1,
      ArrowDown: -1,
      PageUp: -10 * chart.stride,
      PageDown: 10 * chart.stride,
      Home: -count,
      End: count,
    };
    const [move, from] = [moves[event.key], step ?? count - 1];
    if (move !== undefined) {
      if (event.shiftKey && !anchor) setAnchor({ time: timeOf(timeline, from), key: "selection" });
      setCursor(clamp(from + move, 0, count - 1));
    } else if (event.key === "Enter") {
      update({ selection: timeOf(timeline, from), zoom: "" });
    } else if (event.key === "Escape") {
      update({ selection: undefined, baseline: undefined });
    } else {
      return;
    }
    event.preventDefault();
  };

  const time = step === undefined ? undefined : timeOf(timeline, step);
  const near = marks
    .filter((it) => time && Math.abs(chart.x(it.range[0]) - chart.x(time[0])) < 8)
    .map((it) => printable(it.text));
  return (
    <>
      <div class="plot">
        <canvas ref={picture} class="picture" />
        <canvas
          ref={overlay}
          tabIndex={0}
          role="application"
          aria-label={`Timeline. ${HELP}`}
          onPointerDown={onPointerDown}
          onPointerMove={(event) => setCursor(stepOf(event))}
          onPointerUp={(event) => commit(stepOf(event))}
          onPointerCancel={() => setAnchor(undefined)}
          onPointerLeave={() => setCursor(undefined)}
          onKeyDown={onKeyDown}
          onKeyUp={(event) => event.key === "Shift" && anchor?.key === "selection" && commit(step)}
        />
      </div>
      <p class="detail" aria-live="polite">
        {time && step !== undefined
          ? [times(time), describe(timeline, step, loadUnit(typeOf(session))), ...near].join(" · ")
          : HELP}
      </p>
    </>
  );
}
