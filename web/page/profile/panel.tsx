// The lower half of the page: the selected samples.

import type { JSX } from "preact";
import { useEffect } from "preact/hooks";

import { profileCommand } from "../command";
import { asJson, asPicture, Chip, Choice, type Download, Share } from "../controls";
import { headline, printable } from "../format";
import { emptiness, Failure, Notices } from "../notices";
import { graphed, selected, useAnswer, useSession } from "../session";
import { FlameGraph } from "./flame";
import { Lines, Table } from "./tables";

const FORMATS = [
  ["SVG", "flamegraph", "svg"],
  ["Folded", "folded", "folded"],
  ["pprof", "pprof", "pb.gz"],
  ["Firefox", "firefox", "json"],
  ["Page", "html", "html"],
] as const;

function FunctionBar(): JSX.Element {
  const { state, update } = useSession();
  const value = state.view === "lines" ? "lines" : state.view ? "" : state.graph;
  const close = () =>
    update({
      function: "",
      graph: state.graph === "inverted" ? state.graph : "",
      view: state.view === "lines" ? "" : state.view,
      zoom: "",
    });
  return (
    <>
      <Chip text={printable(state.function)} remove={close} />
      <Choice
        name="Of this function"
        value={value}
        options={[
          ["callers", "Callers"],
          ["callees", "Callees"],
          ["lines", "Lines"],
        ]}
        choose={(it) => update(it === "lines" ? { view: it } : { view: "", graph: it, zoom: "" })}
      />
    </>
  );
}

export function ProfilePanel({ onAnswered }: { onAnswered: () => void }): JSX.Element {
  const session = useSession();
  const { state, update, source } = session;
  const [isTable, isLines] = [state.view === "table", state.view === "lines"];
  const tree = useAnswer("flamegraph", isTable || isLines ? undefined : graphed(session));
  const table = useAnswer(
    "table",
    isTable ? { ...selected(session), sort: state.sort === "total" ? "total" : "self" } : undefined,
  );
  const lines = useAnswer(
    "lines",
    isLines
      ? {
          ...selected(session),
          lines: false,
          base_from: undefined,
          base_to: undefined,
          function: state.function.replace(/:\d+\)$/, ")"),
        }
      : undefined,
  );
  const { answer, error, isLoading } = isTable ? table : isLines ? lines : tree;
  useEffect(() => void (isLoading || onAnswered()), [isLoading]);

  const download = source.download?.bind(source);
  const files = FORMATS.slice(0, state.baseline ? 2 : undefined).flatMap(
    ([title, format, extension]): Download[] =>
      download ? [[title, `profile.${extension}`, () => download({ ...graphed(session), format })]] : [],
  );
  const isEmpty = answer && answer.summary.value + (answer.base_summary?.value ?? 0) === 0;
  const choose = (view: string) => update(view === "table" ? { view } : { view: "", graph: view, zoom: "" });
  return (
    <section class="profile" aria-label="Profile" aria-busy={isLoading}>
      <div class="bar">
        <Choice
          name="View"
          value={state.view || state.graph}
          options={[
            ["", "Flame graph"],
            ["inverted", "Inverted"],
            ["table", "Table"],
          ]}
          choose={choose}
        />
        <input
          id="search"
          type="search"
          aria-label="Search"
          placeholder="Search  /"
          spellcheck={false}
          value={state.search}
          onInput={(event) =>
            update({ search: event.currentTarget.value }, state.search ? "replace" : undefined)
          }
        />
        {state.function && <FunctionBar />}
        <span class="space" />
        {answer && (
          <span class="headline">
            {answer.base_summary && <span class="faint">{headline(answer.base_summary)} → </span>}
            {headline(answer.summary)}
          </span>
        )}
        <Share
          command={download && profileCommand(session)}
          downloads={[...files, ...(isTable || isLines ? [] : [asPicture(".flame canvas")]), asJson(answer)]}
        />
      </div>
      <Failure error={error} />
      <Notices summaries={[answer?.base_summary, answer?.summary]} />
      {isEmpty ? (
        <p class="empty">{emptiness(session, answer.summary)}</p>
      ) : (
        <>
          {tree.answer && <FlameGraph tree={tree.answer} />}
          {table.answer && <Table table={table.answer} />}
          {lines.answer && <Lines found={lines.answer} />}
          {!answer && !error && <p class="empty">Reading the samples…</p>}
        </>
      )}
    </section>
  );
}
