// The small controls that all panels use.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";

export function Choice(props: {
  name: string;
  value: string;
  options: [value: string, title: string][];
  choose: (value: string) => void;
}): JSX.Element {
  return (
    <div class="choice" role="group" aria-label={props.name}>
      {props.options.map(([value, title]) => (
        <button key={value} aria-pressed={value === props.value} onClick={() => props.choose(value)}>
          {title}
        </button>
      ))}
    </div>
  );
}

export function Toggle(props: {
  isOn: boolean;
  set: (isOn: boolean) => void;
  title: string;
  children: ComponentChildren;
}): JSX.Element {
  return (
    <label class="toggle" title={props.title}>
      <input
        type="checkbox"
        checked={props.isOn}
        onChange={(event) => props.set(event.currentTarget.checked)}
      />
      {props.children}
    </label>
  );
}

export function Chip(props: { text: string; kind?: string; remove: () => void }): JSX.Element {
  return (
    <span class={`chip ${props.kind ?? ""}`}>
      <span title={props.text}>{props.text}</span>
      <button aria-label={`Remove ${props.text}`} onClick={props.remove}>
        ×
      </button>
    </span>
  );
}

export type Download = [title: string, file: string, make: () => Promise<Blob | null>];

export const asJson = (answer: unknown): Download => [
  "JSON",
  "view.json",
  () => Promise.resolve(new Blob([JSON.stringify(answer)])),
];
export const asPicture = (selector: string): Download => [
  "PNG",
  "view.png",
  () => new Promise((resolve) => document.querySelector<HTMLCanvasElement>(selector)?.toBlob(resolve)),
];

/** A view's downloads, and the command that gives it. */
export function Share({
  command,
  downloads,
}: {
  command: string | undefined;
  downloads: Download[];
}): JSX.Element {
  const [remark, setRemark] = useState("");
  const save = async ([, file, make]: Download) => {
    setRemark("Preparing the file…");
    const blob = await make();
    const link = Object.assign(document.createElement("a"), {
      download: file,
      href: URL.createObjectURL(blob ?? new Blob()),
    });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    setRemark("");
  };
  const report = (work: Promise<void>) => void work.catch((error: Error) => setRemark(error.message));
  return (
    <details class="share">
      <summary>Export</summary>
      <div class="popover">
        <div class="bar">
          {downloads.map((it) => (
            <button key={it[0]} onClick={() => report(save(it))}>
              {it[0]}
            </button>
          ))}
        </div>
        {command && (
          <>
            <p class="faint">The same on the command line:</p>
            <code>{command}</code>
            <button
              onClick={() => report(navigator.clipboard.writeText(command).then(() => setRemark("Copied")))}
            >
              Copy
            </button>
          </>
        )}
        <p role="status">{remark}</p>
      </div>
    </details>
  );
}
