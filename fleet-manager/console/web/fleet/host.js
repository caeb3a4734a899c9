import { instanceTable } from "../clusters/instance.js";
import { get, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, bytes, count, number, percent, precise, sentence, word } from "../core/format.js";
import { ask, reporting, toast } from "../ui/form.js";
import { pages } from "../ui/pages.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  facts,
  heading,
  loaded,
  meter,
  notice,
  stat,
  stats,
  table,
} from "../ui/parts.js";
import { decisionCards } from "./decision.js";
import { isSilent } from "./heat-map.js";

/** @type {Page} */
export function hostPage(visit, id) {
  const watched = visit.watch(() => get("/v1/hosts/{id}", { id }));
  const fleet = visit.watch(() => get("/v1/fleet"), 300);
  const instances = pages(visit, (page) => get("/v1/instances", { host: id, ...page }));
  const list = (/** @type {Api["Instance"][]} */ items) =>
    items.length
      ? instanceTable(items, "Cluster")
      : empty("It has no instances", "Those that are placed or moved here will be listed.");
  return () => [
    heading(
      id,
      watched.data && badge(watched.data.state),
      watched.data && visit.caller.role === "operator" && actions(visit, watched.data),
    ),
    loaded(watched, (host) => [
      h(
        "div.notices",
        {},
        isSilent(host) &&
          notice("bad", "It has not been heard from. Its load is unknown, and its instances may still run."),
        host.warnings.map((warning) => notice("warn", sentence(warning))),
        host.stuck && notice("warn", sentence(host.stuck.reason)),
      ),
      !isSilent(host) && figures(host, fleet.data?.hot_threshold),
      card("Instances", instances(list)),
      columns(card("Lent capacity", lending(host.lending)), card("About this host", about(host))),
      decisionCards(host.stuck?.decision),
    ]),
  ];
}

/** @type {(visit: Visit, host: Api["Host"]) => View} */
function actions(visit, { id, state, instances, driver }) {
  /** @type {(verb: "cordon" | "uncordon" | "drain", outcome: string) => () => Promise<void>} */
  const order = (verb, outcome) => async () => {
    await send("post", `/v1/hosts/{id}/${verb}`, { id });
    toast(`${id} ${outcome}.`);
    await visit.refresh();
  };
  const harm =
    driver === "process"
      ? "Each move restarts an engine and breaks its connections; no commit is lost."
      : "Guests move live where they can.";
  const drain = () =>
    ask(`Drain ${id}?`, { submit: "Drain", isDangerous: true, action: order("drain", "is being drained") }, [
      h(
        "p",
        {},
        `It will take no more instances, and the fleet will move its ${count(instances, "instance")} away. ${harm}`,
      ),
    ]);
  // A silent host's state hides whether it is being drained, which either of the first two would end.
  return [
    state === "ready" && button("Cordon", reporting(order("cordon", "takes no more instances"))),
    state !== "ready" &&
      !isSilent({ state }) &&
      button("Uncordon", reporting(order("uncordon", "takes instances again"))),
    !["draining", "drained"].includes(state) && button("Drain", drain, "danger"),
  ];
}

/** @type {(host: Api["Host"], threshold: number | undefined) => View} */
function figures({ heat, temperature, capacity_acu, reserved_acu, instances }, threshold) {
  const beforeHot = capacity_acu * (threshold ?? 0) - reserved_acu;
  const untilHot = threshold && (beforeHot > 0 ? `${acu(beforeHot)} before it is hot` : "None before it is hot");
  return stats(
    stat(
      "Heat",
      percent(heat),
      word(temperature),
      temperature === "cool" ? "plain" : temperature === "hot" ? "warn" : "bad",
    ),
    stat("Reserved", acu(reserved_acu), `of ${acu(capacity_acu)}`),
    stat("Headroom", acu(capacity_acu - reserved_acu), untilHot),
    stat("Instances", number(instances)),
  );
}

/** @type {(lending: Api["Lending"] | null | undefined) => View} */
function lending(lending) {
  if (!lending)
    return empty("It lends nothing", "With harvest.enabled, a host that reports lends its idle room to batch jobs.");
  const { lent, lendable, tasks } = lending;
  const both = { cpu: lent.batch.cpu + lent.best_effort.cpu, memory: lent.batch.memory + lent.best_effort.memory };
  const bands = [
    { name: "Batch", used: lent.batch, of: lendable.batch },
    { name: "All bands", used: both, of: lendable.best_effort },
  ];
  return [
    h("p.lead", {}, `It runs ${count(tasks, "task")}. They give way when a database grows, and do not count as heat.`),
    table(bands, {
      Band: (it) => it.name,
      Cores: ({ used, of }) => meter(used.cpu / of.cpu, `${precise(used.cpu)} of ${precise(of.cpu)}`),
      Memory: ({ used, of }) => meter(used.memory / of.memory, `${bytes(used.memory)} of ${bytes(of.memory)}`),
    }),
  ];
}

/** @type {(host: Api["Host"]) => View} */
function about(host) {
  return facts({
    Driver: host.driver,
    Engines: host.engines.map((it) => `${it.engine} ${it.version}`).join(", "),
    "Storage domain": host.storage_domain,
    "Failure domain": host.failure_domain,
    Bounds: host.bounds_enforced ? "Enforced" : "Not enforced",
    Agent: `${host.agent_version}${host.upgrading ? ", upgrading" : ""}`,
    "Fenced by": host.fenced_by,
  });
}
