import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, bytes, number, percent, precise, sentence, word } from "../core/format.js";
import { decisionCards } from "../fleet/decision.js";
import { badge, card, facts, heading, link, loaded, meter, stat, stats, table } from "../ui/parts.js";

const RESOURCES = /** @type {const} */ ([
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["network", "Network"],
  ["disk", "Disk I/O"],
]);

/** @type {(instances: Api["Instance"][], where: "Cluster" | "Host") => View} */
export function instanceTable(instances, where) {
  return table(instances, {
    Instance: (it) => link("instances", it.id),
    [where]: (/** @type {Api["Instance"]} */ it) => (where === "Host" ? (it.host ?? "None yet") : it.cluster_name),
    Role: (it) => [word(it.role), it.lag_seconds != null && `, ${number(it.lag_seconds)} s behind`],
    State: (it) => badge(it.state),
    Capacity: (it) => acu(it.capacity_acu),
    Reserved: (it) => acu(it.reserved_acu),
    "In use": (it) => meter(it.utilization, percent(it.utilization)),
    Connections: (it) => number(it.connections),
  });
}

/** @type {(explanation: Api["Explanation"]) => View} */
export function whyThisSize({ instance, why_this_size, why_not_paused, why_this_host, notes, sizing }) {
  const most = Math.max(instance.capacity_acu, ...RESOURCES.map(([key]) => sizing?.demand_acu[key] ?? 0));
  const needs = RESOURCES.map(([key, name]) => [
    name,
    sizing && meter(sizing.demand_acu[key] / most, `needs ${precise(sizing.demand_acu[key])} ACU`),
  ]);
  return [
    h("p.lead", {}, sentence(why_this_size)),
    facts({
      ...Object.fromEntries(needs),
      Cache: sizing && `${bytes(sizing.cache_bytes)}, for a working set of ${bytes(sizing.working_set_bytes)}`,
      "Why not paused": instance.state === "running" && sentence(why_not_paused),
      "Why this host": why_this_host && sentence(why_this_host),
      Notes: notes.join(" "),
    }),
  ];
}

/** @type {Page} */
export function instancePage(visit, id) {
  const watched = visit.watch(() => get("/v1/instances/{id}/explain", { id }));
  const about = (/** @type {Api["Instance"]} */ { state, role, cluster_name, host }) => [
    badge(state),
    ` The ${role} of ${cluster_name}`,
    host && [", on ", visit.caller.role === "tenant" ? host : link("fleet", host)],
  ];
  return () => [
    heading(id, watched.data && about(watched.data.instance)),
    loaded(watched, (explanation) => [
      stats(
        stat("Capacity", acu(explanation.instance.capacity_acu)),
        stat("Reserved", acu(explanation.instance.reserved_acu)),
        stat("In use", percent(explanation.instance.utilization), "of its busiest resource"),
        stat("Connections", number(explanation.instance.connections)),
      ),
      card(explanation.why_pending ? "Why it is pending" : "Why it is this size", whyThisSize(explanation)),
      decisionCards(explanation.decision),
    ]),
  ];
}
