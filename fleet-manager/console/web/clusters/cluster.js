import { download, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, bytes, duration, money, percent, precise, word } from "../core/format.js";
import { eventTable } from "../events.js";
import { copyable, reporting } from "../ui/form.js";
import { pages } from "../ui/pages.js";
import {
  badge,
  button,
  card,
  columns,
  facts,
  heading,
  loaded,
  meter,
  notice,
  stat,
  stats,
  switcher,
} from "../ui/parts.js";
import { askForPassword, askForRange, askToDelete, certificateButton } from "./forms.js";
import { instanceTable, whyThisSize } from "./instance.js";
import { sizeChart } from "./size-chart.js";
import { engineOf, rangeOf, statusOf } from "./words.js";

/** @type {Record<string, number>} In seconds. */
const PERIODS = { "15 min": 900, "1 hour": 3600, "1 day": 86_400, "7 days": 604_800, "30 days": 2_592_000 };

/** @type {Page} */
export function clusterPage(visit, name) {
  let period = "1 hour";
  /** @type {string | undefined} */
  let chosen;
  const seconds = () => PERIODS[period] ?? 0;
  const within = () => ({ name, from: new Date(Date.now() - seconds() * 1000).toISOString() });
  const pace = () => Math.min(60, Math.max(2, seconds() / 1800));

  const present = visit.watch(async () => {
    const cluster = await get("/v1/clusters/{name}", { name });
    const instance = cluster.instances.find((it) => it.id === chosen) ?? cluster.instances[0];
    return {
      cluster,
      explanation:
        instance && cluster.status !== "deleted" && (await get("/v1/instances/{id}/explain", { id: instance.id })),
    };
  });
  const history = visit.watch(() => get("/v1/clusters/{name}/history", within()), pace);
  const usage = visit.watch(() => get("/v1/clusters/{name}/usage", { ...within(), limit: 1 }), pace);
  const suggestion = visit.watch(() => get("/v1/clusters/{name}/suggestion", { name }), 60);
  const events = pages(visit, (page) => get("/v1/clusters/{name}/events", { name, ...page }), 8);

  const periods = () =>
    switcher("Period", Object.keys(PERIODS), period, (option) => {
      period = option;
      history.restart();
      usage.restart();
    });

  const shown = (/** @type {Api["Cluster"]} */ cluster) =>
    chosen ?? cluster.instances[0]?.id ?? history.data?.instances.at(-1)?.instance;

  /** @type {(cluster: Api["Cluster"]) => View} */
  function instances(cluster) {
    /** @param {Event} event */
    const onchange = ({ target }) => {
      chosen = /** @type {HTMLSelectElement} */ (target).value;
      present.refresh();
    };
    const roles = new Map(cluster.instances.map(({ id, role }) => [id, word(role)]));
    const ids = new Set([...roles.keys(), ...(history.data?.instances.map((it) => it.instance) ?? [])]);
    const options = [...ids].map((id) =>
      h("option", { key: id, value: id, selected: id === shown(cluster) }, `${roles.get(id) ?? "Former"} ${id}`),
    );
    return ids.size > 1 && h("select", { "aria-label": "Instance", onchange }, options);
  }

  return () => {
    const known = present.data?.cluster;
    const mayChange = visit.caller.role !== "planner" && known?.status !== "deleted";
    return [
      heading(
        known?.name ?? "Cluster",
        known && [badge(statusOf(known)), ` ${engineOf(known)} · ${rangeOf(known)}`],
        known &&
          mayChange && [
            button("Change the range", () => askForRange(visit, known), "primary"),
            button("Delete", () => askToDelete(known), "danger"),
          ],
      ),
      loaded(present, ({ cluster, explanation }) => [
        h(
          "div.notices",
          {},
          cluster.pending_changes.map((it) => notice("info", `${it.field} is not yet in force: ${it.reason}.`)),
        ),
        h(
          "div",
          {},
          loaded(usage, (it) => costs(cluster, it, period)),
        ),
        card(
          "Demand, capacity and reservation",
          loaded(history, (it) => sizeChart(it, shown(cluster), cluster)),
          [
            instances(cluster),
            periods(),
            button(
              "Usage as CSV",
              reporting(() =>
                download(`${cluster.name}-usage.csv`, "/v1/clusters/{name}/usage", { ...within(), format: "csv" }),
              ),
            ),
          ],
        ),
        columns(
          explanation && card("Why it is this size", whyThisSize(explanation)),
          card(
            "Suggested range",
            loaded(suggestion, (it) => suggested(cluster, it, mayChange && (() => askForRange(visit, cluster, it)))),
          ),
        ),
        card("Connect", connection(cluster), [
          certificateButton(cluster),
          mayChange && button("New password", () => askForPassword(visit, cluster)),
        ]),
        card("Instances", instanceTable(cluster.instances, "Host")),
        card("Events", events(eventTable)),
      ]),
    ];
  };
}

/** @type {(cluster: Api["Cluster"], usage: Api["Usage"], period: string) => View} */
function costs(cluster, { acu_hours, acu_hours_at_maximum, cost, cost_at_maximum, acu_hour_price, currency }, period) {
  const capacity = cluster.instances.reduce((sum, instance) => sum + instance.capacity_acu, 0);
  const saving = acu_hours_at_maximum && 1 - acu_hours / acu_hours_at_maximum;
  return stats(
    stat("Capacity now", acu(capacity), `of at most ${acu(cluster.max_acu * cluster.instances.length)}`),
    stat("ACU-hours", precise(acu_hours), `in the last ${period.replace(/^1 /, "")}`),
    stat("Cost", money(cost, currency), `at ${money(acu_hour_price, currency)} an ACU-hour`),
    stat(
      "Saving",
      percent(saving),
      `against ${money(cost_at_maximum, currency)} at the maximum`,
      saving > 0 ? "good" : "plain",
    ),
  );
}

/** @type {(cluster: Api["Cluster"], suggestion: Api["Suggestion"], apply: false | (() => void)) => View} */
function suggested(cluster, suggestion, apply) {
  const isPresent = rangeOf(suggestion) === rangeOf(cluster);
  return [
    h(
      "p.suggestion",
      {},
      h("strong", {}, rangeOf(suggestion)),
      isPresent ? h("span.badge.good", {}, "As it is now") : apply && button("Use this range", apply),
    ),
    facts({
      Minimum: suggestion.why_this_minimum,
      Maximum: suggestion.why_this_maximum,
      History: duration(suggestion.observed_seconds),
    }),
  ];
}

/** @type {(cluster: Api["Cluster"]) => View} */
function connection({ url, reader_url, storage_used_bytes: used, storage_limit_bytes: limit }) {
  return [
    copyable("Connection URL", url),
    reader_url && copyable("Reader URL", reader_url),
    h("p.muted.caption", {}, "Add the password that you were given. Clients verify the endpoint with the certificate."),
    facts({ Storage: used != null && meter(used / limit, `${bytes(used)} of ${bytes(limit)}`) }),
  ];
}
