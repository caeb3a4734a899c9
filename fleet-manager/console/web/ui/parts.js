// What pages are made of.

import { h } from "../core/dom.js";
import { cause, word } from "../core/format.js";

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {[Tone, string][]} A word that a later fleet manager adds is plain. */
const TONES = [
  ["good", "available running ready completed done"],
  ["info", "creating starting migrating reserving stopping copying draining"],
  ["warn", "pending hot cordoned suspect unknown restarting cancelling cancelled"],
  ["bad", "critical lost fenced failed unavailable storage_full"],
];

export const brand = () => h("p.brand", {}, h("img", { src: "console/icon.svg", alt: "" }), "Tidepool");

/** @type {(title: string, about?: View, actions?: View) => View} */
export function heading(title, about, actions) {
  return h(
    "header.heading",
    {},
    h("div", {}, h("h1", {}, title), h("p.muted", {}, about)),
    h("div.actions", {}, actions),
  );
}

/** @type {(title: string, content: View, actions?: View) => View} */
export function card(title, content, actions) {
  const header = title && h("header", {}, h("h2", {}, title), h("div.actions", {}, actions));
  return h("section.card", { "aria-label": title || null }, header, content);
}

/** @type {(...cards: View[]) => View} */
export const columns = (...cards) => h("div.columns", {}, cards);

/** @type {(label: string, value: View, note?: View, tone?: Tone) => View} */
export function stat(label, value, note, tone = "plain") {
  return h(`div.stat.${tone}`, {}, h("dt", {}, label), h("dd.value", {}, value), h("dd.muted", {}, note));
}

/** @type {(...stats: View[]) => View} */
export const stats = (...stats) => h("dl.stats", {}, stats);

/** @type {(facts: Record<string, View>) => View} Those without a value are left out. */
export function facts(facts) {
  const given = Object.entries(facts).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @type {(state: string) => View} */
export function badge(state) {
  const [tone] = TONES.find(([, states]) => states.split(" ").includes(state)) ?? ["plain"];
  return h(`span.badge.${tone}`, {}, word(state));
}

/** @type {(section: string, id: string, label?: View) => View} */
export const link = (section, id, label = id) => h("a", { href: `#/${section}/${encodeURIComponent(id)}` }, label);

/** @type {(label: string, onclick: () => unknown, kind?: "primary" | "danger" | "plain") => View} */
export const button = (label, onclick, kind = "plain") => h(`button.${kind}`, { type: "button", onclick }, label);

/** @type {(label: string, options: string[], chosen: string, choose: (option: string) => void) => View} */
export function switcher(label, options, chosen, choose) {
  const one = (/** @type {string} */ option) =>
    h("button", { type: "button", "aria-pressed": option === chosen, onclick: () => choose(option) }, option);
  return h("div.switcher", { role: "group", "aria-label": label }, options.map(one));
}

/** @type {<T>(rows: T[], columns: Record<string, (row: T, index: number) => View>) => View} */
export function table(rows, columns) {
  const all = Object.entries(columns);
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        all.map(([name]) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row, index) =>
        h(
          "tr",
          {},
          all.map(([name, cell]) => h("td", { "data-label": name }, h("div", {}, cell(row, index)))),
        ),
      ),
    ),
  );
}

/** @type {(share: number, label: View) => View} */
export function meter(share, label) {
  const bar = h("span.bar", { "aria-hidden": true }, h("span", { style: `width: ${Math.min(share || 0, 1) * 100}%` }));
  return h("span.meter", {}, bar, label);
}

/** @type {(tone: Tone, ...content: View[]) => View} */
export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, content);

/** @type {(title: string, advice: View, action?: View) => View} */
export const empty = (title, advice, action) =>
  h("div.empty", {}, h("strong", {}, title), h("p.muted", {}, advice), action);

export const loading = () =>
  h(
    "div.loading",
    { role: "status", "aria-label": "Loading" },
    [1, 2, 3].map(() => h("span", {})),
  );

/**
 * What has been loaded, or else that it is loading or why it cannot be.
 * @type {<T>(watch: import("../core/visit.js").Watch<T>, show: (data: T) => View) => View}
 */
export function loaded(watch, show) {
  if (watch.data !== undefined) return show(watch.data);
  if (!watch.error) return loading();
  return h(
    "div",
    { role: "alert" },
    empty(
      "This cannot be shown",
      cause(watch.error),
      button("Try again", () => watch.restart()),
    ),
  );
}
