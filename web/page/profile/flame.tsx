// The flame graph, with its root at the top.

import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import type { Tree } from "../api";
import { fitted, prepare, useSize } from "../canvas";
import { changeColour, ink, roleColour, ROLES } from "../colours";
import { amount, load, loadUnit, percent, printable, verdict } from "../format";
import { at, clamp, most } from "../lists";
import { graphed, typeOf, useAnswer, useSession } from "../session";
import { Layout } from "./layout";
import { searchPattern } from "./search";

const ROW = 19;
const NARROWEST_PIXELS = 0.6;
const TYPING_MILLISECONDS = 400;
const HELP = "Click a frame to zoom. Or use the arrow keys, Enter to zoom and Esc to go back.";

/** Frames that are too narrow to see are not sent, so the source has the last word. */
function useMatched(tree: Tree, pattern: RegExp | undefined, drawn: number): string {
  const session = useSession();
  const [search, setSearch] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSearch(pattern?.source), TYPING_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [pattern]);
  const { answer, isLoading } = useAnswer(
    "matched",
    search && search === pattern?.source && !tree.change ? { ...graphed(session), search } : undefined,
  );
  return answer && !isLoading
    ? percent(answer.value, answer.summary.value)
    : percent(drawn, at(tree.value, 0));
}

function Key({ isComparison }: { isComparison: boolean }): JSX.Element {
  const { isDark } = useSession();
  const changes = [
    [0, 1, true],
    [1, 0, true],
    [1, 1, false],
  ] as const;
  const entries = isComparison
    ? changes.map((it) => [verdict(it), changeColour(it, isDark)])
    : ROLES.slice(0, 4).map((it, role) => [it, roleColour(role, 68, isDark)]);
  return (
    <span class="legend">
      {entries.map(([title, background]) => (
        <span key={title}>
          <i style={{ background }} />
          {title}
        </span>
      ))}
    </span>
  );
}

export function FlameGraph({ tree }: { tree: Tree }): JSX.Element {
  const session = useSession();
  const { state, update, isDark } = session;
  const [scroller, canvas] = [useRef<HTMLDivElement>(null), useRef<HTMLCanvasElement>(null)];
  const [width, height] = useSize(scroller);
  const [[scrolled, setScrolled], [cursorKey, setCursorKey]] = [useState(0), useState<string>()];
  const layout = useMemo(() => new Layout(tree), [tree]);
  const top = useMemo(() => layout.find(state.zoom), [layout, state.zoom]);
  const cursor = cursorKey === undefined ? undefined : layout.find(cursorKey);
  const pattern = useMemo(() => searchPattern(state.search), [state.search]);
  const found = useMemo(() => pattern && layout.search(pattern), [layout, pattern]);
  const matched = useMatched(tree, pattern, found?.value ?? 0);
  const scale = width / at(tree.value, top);
  const visible = useMemo(() => layout.visible(top, NARROWEST_PIXELS / scale), [layout, top, width]);
  const rows = useMemo(() => most(visible.map((node) => at(layout.depth, node))) + 1, [visible]);
  const span = (node: number): [left: number, right: number] => {
    const left = (at(layout.left, node) - at(layout.left, top)) * scale;
    return [Math.max(left, 0), Math.min(left + at(tree.value, node) * scale, width)];
  };

  useLayoutEffect(() => {
    const [context, colours] = [prepare(canvas.current, width, height), ink(isDark)];
    if (!context) return;
    for (const node of visible) {
      const y = at(layout.depth, node) * ROW - scrolled;
      if (y < -ROW || y > height) continue;
      const [[left, right], name, change] = [span(node), at(tree.name, node), tree.change?.[node]];
      const isMatch = found?.names[name] && layout.isFunction(node);
      context.globalAlpha = at(layout.depth, node) < at(layout.depth, top) || (found && !isMatch) ? 0.55 : 1;
      context.fillStyle = isMatch
        ? colours.match
        : change
          ? changeColour(change, isDark)
          : roleColour(at(tree.role, node), at(layout.nameHashes, name) >>> 8, isDark);
      context.fillRect(left, y, right - left - (right - left > 3 ? 1 : 0), ROW - 1);
      if (right - left > 30) {
        context.fillStyle = colours.onFrame;
        context.fillText(
          fitted(context, printable(layout.name(node)), right - left - 8),
          left + 4,
          y + ROW / 2,
        );
      }
    }
    performance.mark("flame graph drawn");
  }, [visible, found, height, scrolled, isDark]);

  const nodeAt = (event: MouseEvent) =>
    visible.find(
      (node) =>
        at(layout.depth, node) === Math.floor((event.offsetY + scrolled) / ROW) &&
        span(node)[0] <= event.offsetX &&
        event.offsetX < span(node)[1],
    );
  const zoom = (node: number | undefined) => {
    // The function around which the graph is drawn stays the same.
    const isAround = state.graph === "callers" || state.graph === "callees";
    if (node !== undefined)
      update({
        zoom: layout.key(node),
        function: !isAround && layout.isFunction(node) ? layout.name(node) : state.function,
      });
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const from = cursor ?? top;
    const row = visible
      .filter((node) => at(layout.depth, node) === at(layout.depth, from))
      .sort((one, other) => span(one)[0] - span(other)[0]);
    const beside = (offset: number) => at(row, clamp(row.indexOf(from) + offset, 0, row.length - 1));
    const widest = layout
      .children(from)
      .filter((it) => visible.includes(it))
      .sort((one, other) => at(tree.value, other) - at(tree.value, one))[0];
    const moves: Record<string, number> = {
      ArrowUp: at(tree.parent, from),
      ArrowDown: widest ?? from,
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      Home: top,
    };
    const to = moves[event.key];
    if (to !== undefined) {
      setCursorKey(layout.key(to));
      const y = at(layout.depth, to) * ROW;
      scroller.current?.scrollTo(0, clamp(scrolled, y + 2 * ROW - height, y - ROW));
    } else if (event.key === "Enter" || event.key === "Escape") {
      zoom(event.key === "Enter" ? from : 0);
    } else {
      return;
    }
    event.preventDefault();
  };
  const describe = (node: number) => {
    const change = tree.change?.[node];
    const value = change
      ? `${load(change[0])} to ${load(change[1])} ${loadUnit(typeOf(session))}, ${verdict(change)}`
      : `${percent(at(tree.value, node), at(tree.value, 0))}, ${amount(at(tree.value, node), tree.summary.unit, tree.summary.seconds)}`;
    return `${value} · ${printable(layout.name(node))}`;
  };

  const outline = cursor === undefined ? undefined : span(cursor);
  return (
    <>
      <div class="flame" ref={scroller} onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}>
        <div style={{ height: `${Math.max(rows * ROW, height)}px` }}>
          <canvas
            ref={canvas}
            tabIndex={0}
            role="application"
            aria-label={`Flame graph. ${HELP}`}
            onClick={(event) => zoom(nodeAt(event))}
            onKeyDown={onKeyDown}
            onPointerLeave={() => setCursorKey(undefined)}
            onPointerMove={(event) =>
              setCursorKey(
                [nodeAt(event)].map((node) => (node === undefined ? undefined : layout.key(node)))[0],
              )
            }
          />
          {outline && outline[1] > outline[0] && (
            <div
              class="cursor"
              style={{
                left: `${outline[0]}px`,
                width: `${outline[1] - outline[0]}px`,
                top: `${at(layout.depth, cursor ?? 0) * ROW}px`,
              }}
            />
          )}
        </div>
      </div>
      <div class="bar foot">
        <p class="detail" aria-live="polite">
          {cursor === undefined ? HELP : describe(cursor)}
        </p>
        {tree.omitted > 0 && <span class="faint">{tree.omitted} narrow frames are left out</span>}
        {found && <b class="matched">Matched {matched}</b>}
        <Key isComparison={tree.change !== undefined} />
      </div>
    </>
  );
}
