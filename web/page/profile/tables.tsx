// The table of functions, and that of one function's lines.

import type { JSX } from "preact";
import { useState } from "preact/hooks";

import type { Answers, Row } from "../api";
import { Toggle } from "../controls";
import { amount, load, loadUnit, percent, printable, signed, verdict } from "../format";
import { sum } from "../lists";
import { useSession } from "../session";
import { searchPattern } from "./search";

const PAGE = 200;

function Share({ part, whole }: { part: number; whole: number }): JSX.Element {
  return (
    <td class="number share-of">
      <i style={{ width: percent(part, whole) }} />
      {percent(part, whole)}
    </td>
  );
}

export function Table({ table }: { table: Answers["table"] }): JSX.Element {
  const { state, update } = useSession();
  const [[limit, setLimit], pattern, { summary }] = [useState(PAGE), searchPattern(state.search), table];
  const rows = table.rows.filter((row) => pattern?.test(row.cells[0] ?? "") ?? true);
  const cell = ["function", "binary"].indexOf(state.sort);
  if (cell >= 0) rows.sort((one, other) => (one.cells[cell] ?? "").localeCompare(other.cells[cell] ?? ""));
  const heading = (sort: string, title: string, kind = "number") => (
    <th class={kind} aria-sort={state.sort === sort ? (kind ? "descending" : "ascending") : undefined}>
      <button onClick={() => update({ sort })}>{title}</button>
    </th>
  );
  const [isComparison, hasWaits] = [table.base_summary !== undefined, rows.some((it) => it.longest_wait)];
  const isTotal = state.sort === "total";
  const numbers = ({ self = 0, total = 0, longest_wait, change }: Row) =>
    change ? (
      <>
        <td class={`number ${verdict(change)}`}>{signed(change[1] - change[0])}</td>
        <td class={verdict(change)}>{verdict(change)}</td>
        <td class="number">{load(change[0])}</td>
        <td class="number">{load(change[1])}</td>
      </>
    ) : (
      <>
        <Share part={self} whole={summary.value} />
        <Share part={total} whole={summary.value} />
        <td class="number">{amount(isTotal ? total : self, summary.unit, summary.seconds)}</td>
        {hasWaits && (
          <td class="number">{longest_wait ? amount(longest_wait, summary.unit, summary.seconds) : ""}</td>
        )}
      </>
    );
  return (
    <div class="rows">
      <table>
        <thead>
          <tr>
            {isComparison ? (
              <>
                <th class="number">Change in {loadUnit(summary.measure)}</th>
                <th>
                  <Toggle
                    isOn={isTotal}
                    set={(isOn) => update({ sort: isOn ? "total" : "" })}
                    title="Also count what each function calls"
                  >
                    With callees
                  </Toggle>
                </th>
              </>
            ) : (
              [heading("", "Self"), heading("total", "Total")]
            )}
            {(isComparison
              ? ["Before", "After"]
              : [isTotal ? "Total amount" : "Self amount", ...(hasWaits ? ["Longest"] : [])]
            ).map((it) => (
              <th key={it} class="number">
                {it}
              </th>
            ))}
            {heading("function", "Function", "")}
            {!isComparison && heading("binary", "Binary", "")}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map((row, index) => (
            <tr key={index} class={row.cells[0] === state.function ? "chosen" : ""}>
              {numbers(row)}
              <td class="name">
                <button
                  title={printable(row.cells[0] ?? "")}
                  onClick={() => update({ function: row.cells[0] })}
                >
                  {printable(row.cells[0] ?? "")}
                </button>
              </td>
              {!isComparison && <td class="faint">{printable(row.cells[1] ?? "")}</td>}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > limit && (
        <button onClick={() => setLimit(limit + 5 * PAGE)}>Show more of {rows.length} functions</button>
      )}
      {rows.length === 0 && <p class="empty">No function matches the search.</p>}
      {table.omitted > 0 && rows.length <= limit && (
        <p class="faint">{table.omitted} smaller functions are left out. A focus finds them.</p>
      )}
    </div>
  );
}

export function Lines({ found }: { found: Answers["lines"] }): JSX.Element {
  const [{ lines, summary }, whole] = [found, sum(found.lines.map((it) => it.total))];
  return (
    <div class="rows">
      <table>
        <thead>
          <tr>
            {["Self", "Total", "Amount", "Line"].map((it) => (
              <th key={it} class="number">
                {it}
              </th>
            ))}
            <th>File</th>
          </tr>
        </thead>
        <tbody>
          {lines.map((it, index) => (
            <tr key={index}>
              <Share part={it.self} whole={whole} />
              <Share part={it.total} whole={whole} />
              <td class="number">{amount(it.total, summary.unit, summary.seconds)}</td>
              <td class="number">{it.line || ""}</td>
              <td class="name">{printable(it.file) || "No source line: that takes debug information"}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <p class="faint">
        Shares are of the function's own total. The page never gets source files; profctl annotate shows these
        lines beside their text.
      </p>
    </div>
  );
}
