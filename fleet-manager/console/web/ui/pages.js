// A list of the API's, a page at a time.

import { h } from "../core/dom.js";
import { button, loaded } from "./parts.js";

/**
 * @template T
 * @param {Visit} visit
 * @param {(page: {cursor?: string, limit: number}) => Promise<{items: T[], next?: string | null}>} load
 * @returns {(show: (items: T[]) => View) => View}
 */
export function pages(visit, load, limit = 50) {
  /** @type {string[]} */
  let cursors = [];
  const watch = visit.watch(() => load({ cursor: cursors.at(-1), limit }));
  const turnTo = (/** @type {string[]} */ others) => {
    cursors = others;
    watch.refresh();
  };
  return (show) =>
    loaded(watch, ({ items, next }) => [
      show(items),
      (next || cursors.length > 0) &&
        h(
          "div.actions.pager",
          {},
          cursors.length > 0 && button("Previous", () => turnTo(cursors.slice(0, -1))),
          next && button("Next", () => cursors.at(-1) === next || turnTo([...cursors, next])),
        ),
    ]);
}
