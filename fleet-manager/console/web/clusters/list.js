import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, bytes, number } from "../core/format.js";
import { pages } from "../ui/pages.js";
import { badge, button, card, empty, heading, link, meter, table } from "../ui/parts.js";
import { askToCreate } from "./forms.js";
import { engineOf, rangeOf, statusOf } from "./words.js";

/** @type {Page} */
export function clustersPage(visit) {
  const clusters = pages(visit, (page) => get("/v1/clusters", page));
  const deleted = pages(visit, (page) => get("/v1/clusters", { deleted: "true", ...page }));
  const tenant = visit.watch(() => get("/v1/tenants/{name}", { name: visit.caller.tenant }), 10);
  const create = visit.caller.role !== "planner" && button("Create a cluster", askToCreate, "primary");
  const quota = () =>
    tenant.data?.quota_acu != null &&
    ` Their maximums take ${number(tenant.data.used_acu)} of its quota of ${acu(tenant.data.quota_acu)}.`;
  /** @type {(items: Api["Cluster"][]) => View} */
  const list = (items) =>
    items.length
      ? clusterTable(items)
      : empty("No clusters yet", "A cluster is a database that grows and shrinks within the range that you give it.");
  return () => [
    heading("Clusters", [`Those of the tenant ${visit.caller.tenant}.`, quota()], create),
    card("", clusters(list)),
    deleted((items) => items.length > 0 && card("Deleted, and still restorable", clusterTable(items))),
  ];
}

/** @type {(clusters: Api["Cluster"][]) => View} */
function clusterTable(clusters) {
  const capacity = (/** @type {Api["Cluster"]} */ cluster) => cluster.instances[0]?.capacity_acu ?? 0;
  return table(clusters, {
    Name: (it) => h("strong", {}, link("clusters", it.id, it.name)),
    Status: (it) => badge(statusOf(it)),
    Engine: engineOf,
    Capacity: (it) => meter(capacity(it) / it.max_acu, acu(capacity(it))),
    Range: rangeOf,
    Readers: (it) => it.readers,
    Storage: (it) => (it.storage_used_bytes == null ? "Not measured yet" : bytes(it.storage_used_bytes)),
  });
}
