// The upper half of the page: load over time.

import type { JSX } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";

import type { Range, Request, Timeline } from "../api";
import { useSize } from "../canvas";
import { SERIES_COUNT, seriesColour } from "../colours";
import { timelineCommand } from "../command";
import { asJson, asPicture, Chip, Choice, Share } from "../controls";
import { clock, duration, loadUnit, printable } from "../format";
import { Failure } from "../notices";
import { inRange, typeOf, useAnswer, useSession, withStacks } from "../session";
import { Changes, marksOf } from "./changes";
import { heatMap, lanes, stacked } from "./charts";
import { Plot } from "./plot";

const SECONDS = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 21_600];
const [MOST_STEPS, MOST_COLUMNS, ROWS] = [400, 720, 50];
/** A shorter step has too few samples to show a load. */
const FINEST_LOAD = 100;
/** In live mode, changes are looked for this often. */
const CHANGES_MILLISECONDS = 30e3;

const round = (least: number): number => 1000 * (SECONDS.find((it) => 1000 * it >= least) ?? 86_400);

const brief = ([start, end]: Range): string =>
  `${duration(end - start)} from ${clock(start, end - start < 10_000)}`;

/** The largest come first by name, so that their colours stay when their ranks change. */
function inStableOrder(timeline: Timeline): Timeline {
  const { series } = timeline;
  const largest = series.slice(0, SERIES_COUNT).sort((one, other) => one.name.localeCompare(other.name));
  return { ...timeline, series: [...largest, ...series.slice(SERIES_COUNT)] };
}

function Selections(): JSX.Element {
  const { state, update, range, about } = useSession();
  const { selection, baseline } = state;
  const zoomOut = ([start, end]: Range) => {
    const [wider, whole] = [[2 * start - end, Math.min(2 * end - start, Date.now())] as const, about.range];
    update({ range: whole && wider[1] - wider[0] >= whole[1] - whole[0] ? undefined : wider, live: false });
  };
  return (
    <>
      {baseline && (
        <Chip
          kind="baseline"
          text={`Baseline ${brief(baseline)}`}
          remove={() => update({ baseline: undefined, zoom: "" })}
        />
      )}
      {selection && (
        <Chip
          kind="selection"
          text={brief(selection)}
          remove={() => update({ selection: undefined, zoom: "" })}
        />
      )}
      {selection && (
        <button onClick={() => update({ range: selection, selection: undefined, live: false })}>
          Zoom in
        </button>
      )}
      {selection && !baseline && (
        <button onClick={() => update({ baseline: selection, selection: undefined, zoom: "" })}>
          Set as baseline
        </button>
      )}
      {range && state.range && <button onClick={() => zoomOut(range)}>Zoom out</button>}
    </>
  );
}

/** It asks for nothing slow until `isIdle`, so that the profile comes first. */
export function TimePanel({ range: asked, isIdle }: { range: Range; isIdle: boolean }): JSX.Element {
  const session = useSession();
  const { state, update, about } = session;
  const element = useRef<HTMLDivElement>(null);
  const [[width], [wantsLabels, setWantsLabels]] = [useSize(element), useState(false)];
  // A young history fills the axis, unless a range was chosen.
  const isChosen = !about.is_history || state.range !== undefined || state.last !== "";
  const coverage = useAnswer("coverage", isChosen ? undefined : inRange(session));
  const range: Range = [Math.max(asked[0], coverage.answer?.range?.[0] ?? 0), asked[1]];

  const [isHeatMap, isLanes] = [state.time === "heatmap", state.time === "threads"];
  const column = round(Math.max((range[1] - range[0]) / MOST_COLUMNS, 1000));
  const step = isHeatMap
    ? column / ROWS
    : round(Math.max((range[1] - range[0]) / MOST_STEPS, isLanes ? 0 : FINEST_LOAD));
  const label = isHeatMap ? undefined : isLanes ? "tid" : state.by || "comm";
  const request: Request = {
    ...withStacks(session),
    from: range[0],
    step,
    max_steps: isHeatMap ? 40_000 : undefined,
    group_by: label ? [label] : undefined,
  };
  const { answer, error, isLoading } = useAnswer(
    "timeline",
    coverage.isLoading && !coverage.answer ? undefined : request,
  );
  const threads = useAnswer(
    "table",
    isLanes ? { ...inRange(session), group_by: ["tid", "thread", "comm"] } : undefined,
  ).answer;
  const labels = useAnswer("labels", wantsLabels ? inRange(session) : undefined).answer?.entries.map(
    (it) => it[0],
  );
  const slowly = (time: number) => (state.live ? time - (time % CHANGES_MILLISECONDS) : time);
  const found = useAnswer(
    "changes",
    isIdle ? { ...inRange(session), from: slowly(asked[0]), to: slowly(asked[1]) } : undefined,
  );

  const chart = useMemo(() => {
    const names = new Map(
      threads?.rows.map(({ cells: [tid = "", thread, comm] }) => [
        tid,
        [...new Set([comm, thread])].filter(Boolean).join(": "),
      ]),
    );
    return (
      answer &&
      (isHeatMap
        ? heatMap(answer, width, column)
        : isLanes
          ? lanes(answer, width, names)
          : stacked(inStableOrder(answer), width))
    );
  }, [answer, width, threads]);
  const legend = isLanes || isHeatMap ? [] : (chart?.timeline.series ?? []);
  return (
    <section class="time" aria-label="Load over time" aria-busy={isLoading}>
      <div class="bar">
        <Choice
          name="Chart"
          value={state.time}
          options={[
            ["", "Timeline"],
            ["heatmap", "Heat map"],
            ["threads", "Threads"],
          ]}
          choose={(time) => update({ time })}
        />
        {!isLanes && !isHeatMap && (
          <label class="faint">
            {loadUnit(typeOf(session))} by{" "}
            <select
              value={label}
              onFocus={() => setWantsLabels(true)}
              onPointerEnter={() => setWantsLabels(true)}
              onChange={(event) => update({ by: event.currentTarget.value })}
            >
              {[...new Set([label ?? "", ...(labels ?? [])])].sort().map((it) => (
                <option key={it} value={it}>
                  {printable(it)}
                </option>
              ))}
            </select>
          </label>
        )}
        {answer && (
          <span class="faint">
            in steps of {duration(answer.step)}
            {answer.step > step && ", since finer times are not kept for this range"}
          </span>
        )}
        <span class="space" />
        <Selections />
        <Share
          command={timelineCommand(session, range, label, answer?.step ?? step)}
          downloads={[asPicture(".picture"), asJson(answer)]}
        />
      </div>
      <Failure
        error={error ?? (found.error && new Error(`Changes are not marked: ${found.error.message}`))}
      />
      <div class="beside">
        <div class="chart" ref={element}>
          {chart && <Plot chart={chart} width={width} marks={marksOf(found.answer)} />}
          <div class="legend">
            {legend.slice(0, SERIES_COUNT).map(({ name }, index) => (
              <button
                key={name}
                title="Show only this"
                onClick={() =>
                  update({ where: [...new Set([...state.where, `${label}=${name}`])], zoom: "" })
                }
              >
                <i style={{ background: seriesColour(index) }} />
                {printable(name) || `no ${label}`}
              </button>
            ))}
            {legend.length > SERIES_COUNT && (
              <span>
                <i style={{ background: seriesColour(SERIES_COUNT) }} />
                others
              </span>
            )}
          </div>
        </div>
        <Changes found={found.answer} />
      </div>
    </section>
  );
}
