/** For an index that is known to be in the list. */
export const at = <T>(list: ArrayLike<T>, index: number): T => list[index] as T;

export const sum = (numbers: number[]): number => numbers.reduce((all, it) => all + it, 0);

/** Unlike `Math.max(...numbers)`, for any number of them. */
export const most = (numbers: number[]): number => numbers.reduce((all, it) => Math.max(all, it), 0);

export const clamp = (value: number, least: number, highest: number): number =>
  Math.max(least, Math.min(value, highest));

/** The value of a key, which `make` gives the first time. */
export function entry<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  const value = map.get(key) ?? make();
  map.set(key, value);
  return value;
}

/** FNV-1a. */
export function hash(text: string): number {
  let value = 0x811c9dc5;
  for (let index = 0; index < text.length; index++)
    value = Math.imul(value ^ text.charCodeAt(index), 0x1000193);
  return value >>> 0;
}
