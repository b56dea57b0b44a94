const escaped = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** What is typed matches as a regular expression, if it is one, and as it stands. */
export function searchPattern(text: string): RegExp | undefined {
  if (!text) return undefined;
  try {
    return new RegExp(`${new RegExp(text).source}|${escaped(text)}`);
  } catch {
    return new RegExp(escaped(text));
  }
}
