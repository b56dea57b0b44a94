// What an answer lacks, and what to do about it.

import type { JSX } from "preact";

import { type Summary, Unavailable } from "./api";
import { duration, percent, printable, times } from "./format";
import { sum } from "./lists";
import { type Session, useSession } from "./session";

const some = (names: string[]): string =>
  names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

function flaws(summary: Summary, isSelected: boolean): (string | false)[] {
  const { gaps, samples, value, lost_samples: lost, truncated_samples: truncated, range } = summary;
  const inside = gaps.filter((gap) => isSelected || (range && gap[0] > range[0]));
  const missing = sum(inside.map(([start, end]) => end - start));
  return [
    ...summary.failed_hosts
      .slice(0, 3)
      .map((it) => `${it.host} gave no answer, and is left out: ${it.reason}`),
    summary.failed_hosts.length > 3 &&
      `${summary.failed_hosts.length - 3} more hosts failed; profctl status lists them.`,
    summary.hosts_with_gaps.length > 0 &&
      `Some of this time has no history on ${some(summary.hosts_with_gaps)}, so totals are too low there.`,
    range !== null &&
      missing >= 1000 &&
      `${duration(missing)} of this range has no history: the daemon was not running, or did not collect this type.`,
    lost > 0 &&
      `${lost} samples were lost in this time, so totals are too low. Raise the daemon's sample_buffer_kib.`,
    truncated > 0.02 * samples &&
      `${percent(truncated, samples)} of the stacks are truncated, and lack their outer callers. profctl status says why.`,
    summary.pending_binaries.length > 0 &&
      `Still indexing ${some(summary.pending_binaries)}, so some frames have no names yet. Look again shortly.`,
    ...summary.missing_frames.map((it) => `${some(it.programs)} (${it.runtime}): ${it.reason}`),
    ...summary.unnamed
      .filter((it) => it.value > 0.1 * value)
      .map(
        (it) =>
          `${percent(it.value, value)} is in ${it.binary}, which has no symbols. Install its debug package, or give the daemon a debuginfod server.`,
      ),
    isSelected &&
      range !== null &&
      !summary.exact &&
      `This time has only whole windows, so the profile covers ${times(range)}.`,
  ];
}

export function Failure({ error }: { error: Error | undefined }): JSX.Element | null {
  const suffix = error instanceof Unavailable ? ". Trying again…" : "";
  return error ? (
    <p class="notice error" role="alert">
      {printable(error.message.trim()) + suffix}
    </p>
  ) : null;
}

export function Notices({ summaries }: { summaries: (Summary | undefined)[] }): JSX.Element {
  const { state } = useSession();
  const texts = summaries
    .flatMap((it) => (it ? flaws(it, state.selection !== undefined) : []))
    .filter((it) => it !== false);
  return (
    <div role="status">
      {[...new Set(texts)].map((text) => (
        <p class="notice" key={text}>
          {printable(text)}
        </p>
      ))}
    </div>
  );
}

/** Why there is no sample. */
export function emptiness({ state, about }: Session, summary: Summary): string {
  if (about.is_history && summary.range === null)
    return "Nothing was recorded in this time. Choose another range; profctl status shows how far the history goes.";
  if (state.where.length + state.focus.length + state.ignore.length > 0)
    return "No sample matches the filters. Remove one, or choose a longer range.";
  return "Nothing ran in this time. Choose a longer range.";
}
