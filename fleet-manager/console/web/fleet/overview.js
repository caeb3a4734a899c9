import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, count, finePercent, number, percent, sentence, word } from "../core/format.js";
import { chart } from "../ui/chart.js";
import { card, columns, empty, heading, link, loaded, stat, stats, table } from "../ui/parts.js";
import { heatMap, isSilent } from "./heat-map.js";
import { moveTable } from "./moves.js";

const MOST_BARS = 100;

/** @type {Page} */
export function fleetPage(visit) {
  const overview = visit.watch(() => get("/v1/fleet"));
  const moves = visit.watch(() => get("/v1/migrations", { limit: 5 }));
  const map = heatMap(visit);
  return () => [
    heading("Fleet", "A host's heat is its reserved share, or its network or disk I/O if that is fuller."),
    loaded(overview, (fleet) => [
      totals(fleet),
      map(fleet),
      columns(card("Hosts by heat", skyline(fleet)), card("Pending work", waiting(fleet))),
      card(
        "Latest moves",
        loaded(moves, ({ items }) => moveTable(items)),
        h("a", { href: "#/moves" }, "All moves"),
      ),
    ]),
  ];
}

/** @type {(fleet: Api["Overview"]) => View} */
export function reservedStat({ reserved_acu, capacity_acu }) {
  return stat(
    "Utilisation",
    percent(reserved_acu / capacity_acu || 0),
    `${number(reserved_acu)} of ${acu(capacity_acu)} reserved`,
  );
}

/** @type {(fleet: Api["Overview"]) => View} */
function totals(fleet) {
  const silent = fleet.hosts.filter(isSilent).length;
  const hot = fleet.hosts.filter((host) => !isSilent(host) && host.temperature !== "cool");
  const critical = hot.filter((host) => host.temperature === "critical").length;
  const { pending_instances: pending, moving_instances: moving } = fleet;
  return stats(
    stat(
      "Hosts",
      number(fleet.hosts.length),
      silent ? h("span.badge.bad", {}, `${number(silent)} silent`) : "None is silent",
    ),
    reservedStat(fleet),
    stat(
      "Hot hosts",
      number(hot.length),
      `${number(critical)} critical`,
      critical ? "bad" : hot.length ? "warn" : "plain",
    ),
    stat("Instances", number(fleet.instances), `${number(moving)} moving · ${number(pending)} pending`),
  );
}

/** @type {(fleet: Api["Overview"]) => View} */
function skyline({ hosts, hot_threshold, critical_threshold }) {
  const sorted = hosts.filter((host) => !isSilent(host)).sort((a, b) => b.heat - a.heat);
  if (!sorted.length) return empty("No host reports", "Their heat is shown once they do.");
  // Each bar is the hottest of an equal share of the hosts.
  const every = Math.ceil(sorted.length / MOST_BARS);
  const shown = sorted.filter((_, place) => place % every === 0);
  const x = shown.map((_, bar) => bar * every + 1);
  const notes = shown.map((host) => `${finePercent(host.heat)} on ${host.id}`);
  return chart("The hosts' heat, hottest first", {
    unit: "%",
    across: "Hosts, hottest first",
    span: [1 - every / 2, sorted.length + every / 2],
    series: [{ name: "Heat", x, y: shown.map((host) => host.heat * 100), notes, colour: "accent", style: "bars" }],
    levels: [
      { at: hot_threshold * 100, label: `Hot, ${finePercent(hot_threshold)}`, colour: "hot", isBelow: true },
      { at: critical_threshold * 100, label: `Critical, ${finePercent(critical_threshold)}`, colour: "critical" },
    ],
  });
}

/** @type {(fleet: Api["Overview"]) => View} */
function waiting({ waiting, pending_instances }) {
  if (!waiting.length)
    return empty("Nothing is waiting", "Instances and jobs without room, and hosts that nothing can leave, show here.");
  const unlisted = pending_instances - waiting.filter((it) => it.kind === "instance").length;
  const name = (/** @type {Api["Waiting"]} */ { kind, id, name }) =>
    kind === "job" ? `${name} (${id})` : link(kind === "host" ? "fleet" : "instances", id, name ?? id);
  const list = table(waiting, {
    What: (it) => [h("small.muted.above", {}, word(it.kind)), name(it)],
    Why: (it) => sentence(it.reason),
  });
  return h(
    "div.scrolling",
    { tabindex: 0 },
    list,
    unlisted > 0 && h("p.muted", {}, `Not listed: ${count(unlisted, "pending instance")}.`),
  );
}
