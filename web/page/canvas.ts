// Canvases that follow their element's size.

import type { RefObject } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";

const FONT = "12px system-ui, sans-serif";

export function useSize(element: RefObject<HTMLElement>): [width: number, height: number] {
  const [size, setSize] = useState<[number, number]>([0, 0]);
  useLayoutEffect(() => {
    const { current } = element;
    if (!current) return;
    const observer = new ResizeObserver(() => setSize([current.clientWidth, current.clientHeight]));
    observer.observe(current);
    return () => observer.disconnect();
  }, []);
  return size;
}

/** Clears it, and gives a context that counts in CSS pixels. */
export function prepare(
  canvas: HTMLCanvasElement | null,
  width: number,
  height: number,
): CanvasRenderingContext2D | undefined {
  const context = canvas?.getContext("2d");
  if (!canvas || !context || width === 0) return undefined;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  context.scale(devicePixelRatio, devicePixelRatio);
  [context.font, context.textBaseline] = [FONT, "middle"];
  return context;
}

/** As much of the text as fits. */
export function fitted(context: CanvasRenderingContext2D, text: string, width: number): string {
  const start = text.slice(0, Math.floor(width / 3));
  const needed = context.measureText(start).width;
  if (needed <= width && start === text) return text;
  const length = Math.floor((start.length * (width - 12)) / needed);
  return length > 1 ? `${start.slice(0, length)}…` : "";
}
