// Every host as a tile, or in a large fleet as a small square. It is one stop for Tab, and the arrow keys move within it.

import { h, render } from "../core/dom.js";
import { acu, count, finePercent, number, percent, word } from "../core/format.js";
import { card, empty, switcher } from "../ui/parts.js";

const MOST_TILES = 60;
const COOL_SHADES = 4;
const BY_NAME = new Intl.Collator("en", { numeric: true }).compare;

/** @typedef {Api["HostBrief"]} Host */

export const isSilent = (/** @type {Pick<Host, "state">} */ host) => ["suspect", "lost", "fenced"].includes(host.state);

/** @type {(host: Host, fleet: Api["Overview"]) => string} */
function shade(host, fleet) {
  if (isSilent(host)) return "silent";
  const cool = `cool${Math.min(COOL_SHADES - 1, Math.floor((host.heat / fleet.hot_threshold) * COOL_SHADES))}`;
  return `${host.temperature === "cool" ? cool : host.temperature}${host.state === "ready" ? "" : ".closed"}`;
}

/** @type {(host: Host) => string} */
function condition(host) {
  const words = [
    host.temperature !== "cool" && !isSilent(host) && host.temperature,
    host.state !== "ready" && host.state,
  ];
  return word(words.filter(Boolean).join(", "));
}

/** @type {(host: Host) => string} A critical host is hot too. */
function searchWords(host) {
  const heat = isSilent(host) ? "silent" : host.temperature.replace("critical", "hot critical");
  return `${host.id} ${host.state} ${heat}`.toLowerCase();
}

/** @type {(host: Host) => string} */
function summary(host) {
  const load = `heat ${percent(host.heat)}, ${number(host.reserved_acu)} of ${acu(host.capacity_acu)}`;
  return [host.id, condition(host), !isSilent(host) && load, count(host.instances, "instance")]
    .filter(Boolean)
    .join(" · ");
}

/** @type {(host: Host, fleet: Api["Overview"]) => View} */
function tile(host, { hot_threshold, critical_threshold }) {
  const marks = [hot_threshold, critical_threshold].map((share) => h("i", { style: `left: ${share * 100}%` }));
  return [
    h("span.name", {}, host.id),
    h("strong", {}, isSilent(host) ? "?" : percent(host.heat), h("small", {}, condition(host))),
    h("span.gauge", {}, h("span", { style: `width: ${isSilent(host) ? 0 : Math.min(host.heat, 1) * 100}%` }), marks),
    h("small", {}, `${number(host.reserved_acu)} of ${acu(host.capacity_acu)} · ${count(host.instances, "instance")}`),
  ];
}

/** @type {(fleet: Api["Overview"]) => View} */
function legend({ hot_threshold, critical_threshold }) {
  const swatch = (/** @type {string} */ name) => h(`span.host.${name}`, {});
  const cool = Array.from({ length: COOL_SHADES }, (_, shade) => swatch(`cool${shade}`));
  return h(
    "ul.legend",
    {},
    h("li", {}, cool, `Cool, to ${finePercent(hot_threshold)}`),
    h("li", {}, swatch("hot"), `Hot, above ${finePercent(hot_threshold)}`),
    h("li", {}, swatch("critical"), `Critical, above ${finePercent(critical_threshold)}`),
    h("li", {}, swatch("cool0.closed"), "Cordoned or draining"),
    h("li", {}, swatch("silent"), "Silent"),
  );
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const map = /** @type {HTMLElement} */ (event.currentTarget);
  const cells = [...map.querySelectorAll("a")];
  const across = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const at = cells.indexOf(/** @type {HTMLAnchorElement} */ (event.target));
  const to = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: at - across,
    ArrowDown: at + across,
    Home: 0,
    End: cells.length - 1,
  }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  if (!cells[to]) return;
  // Tab leaves the map from there, and comes back to it.
  map.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
  cells[to].tabIndex = 0;
  cells[to].focus();
}

/** @param {Event} event */
function readOut({ target, currentTarget }) {
  const line = /** @type {Element} */ (currentTarget).previousElementSibling;
  if (line && target instanceof HTMLAnchorElement) render(line, target.ariaLabel);
}

/** @type {(visit: Visit) => (fleet: Api["Overview"]) => View} */
export function heatMap(visit) {
  let [order, sought] = ["By name", ""];
  /** @type {[Api["Overview"], string, View] | undefined} Thousands of cells are described again only if they have changed. */
  let last;

  /** @type {(fleet: Api["Overview"]) => View} */
  function map(fleet) {
    const hosts = fleet.hosts.filter((host) => searchWords(host).includes(sought));
    if (!fleet.hosts.length)
      return empty("No host has joined", "Start a host agent with a join token, and it appears here.");
    if (!hosts.length) return empty("No host matches", "Search by name, or by a state such as hot or cordoned.");
    hosts.sort((a, b) => (order === "Hottest first" && b.heat - a.heat) || BY_NAME(a.id, b.id));
    const areTiles = hosts.length <= MOST_TILES;
    const cell = (/** @type {Host} */ host, /** @type {number} */ index) =>
      h(
        `a.host.${shade(host, fleet)}`,
        { href: `#/fleet/${encodeURIComponent(host.id)}`, tabindex: index ? -1 : 0, "aria-label": summary(host) },
        areTiles ? tile(host, fleet) : [],
      );
    // A new search begins again with its first host as the stop.
    const props = {
      key: sought,
      role: "group",
      "aria-label": "Hosts. The arrow keys move among them.",
      onkeydown: moveFocus,
    };
    return areTiles
      ? h("div.heat-map.tiles", props, hosts.map(cell))
      : h(
          "div",
          { key: "squares" },
          h("host-readout", { "aria-hidden": true }),
          h("div.heat-map.squares", { ...props, onmouseover: readOut, onkeyup: readOut }, hosts.map(cell)),
        );
  }

  /** @param {InputEvent} event */
  function oninput({ target }) {
    sought = /** @type {HTMLInputElement} */ (target).value.trim().toLowerCase();
    visit.redraw();
  }

  /** @param {string} chosen */
  function reorder(chosen) {
    order = chosen;
    visit.redraw();
  }

  return (fleet) => {
    if (last?.[0] !== fleet || last[1] !== order + sought) last = [fleet, order + sought, map(fleet)];
    return card(
      "Heat map",
      [last[2], legend(fleet)],
      [
        h("input", { type: "search", placeholder: "Find a host", "aria-label": "Find a host", oninput }),
        switcher("Order", ["By name", "Hottest first"], order, reorder),
      ],
    );
  };
}
