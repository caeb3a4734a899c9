import { acu, number } from "../core/format.js";

export const ENGINES = { postgres: "PostgreSQL", mariadb: "MariaDB" };

/** @type {(cluster: Api["Cluster"]) => string} */
export const engineOf = ({ engine, engine_version }) => `${ENGINES[engine] ?? engine} ${engine_version ?? ""}`.trim();

/** @type {(range: {min_acu: number, max_acu: number}) => string} */
export const rangeOf = ({ min_acu, max_acu }) => `${number(min_acu)} to ${acu(max_acu)}`;

/** @type {(cluster: Api["Cluster"]) => string} The API calls a paused one available, since it would serve. */
export const statusOf = ({ status, instances }) =>
  status === "available" && instances[0]?.state === "paused" ? "paused" : status;
