// The dialogs that create, change and delete a cluster.

import { keyMaker, Problem, save, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { date } from "../core/format.js";
import { ask, choice, copyable, field, row, showOnce, toast } from "../ui/form.js";
import { button, notice } from "../ui/parts.js";
import { ENGINES, rangeOf } from "./words.js";

/** @typedef {{min_acu: number, max_acu: number, auto_pause_seconds?: number | null}} Range */

/** @type {(range: Range) => View} */
function rangeFields({ min_acu, max_acu, auto_pause_seconds }) {
  const size = { type: "number", step: 0.5, max: 256, required: true };
  const pause = {
    name: "auto_pause_seconds",
    type: "number",
    min: 5,
    max: 86_400,
    placeholder: 300,
    value: auto_pause_seconds,
  };
  return [
    row(
      field("Minimum ACU", { ...size, name: "min_acu", min: 0, value: min_acu }, "0 lets it pause, and cost nothing."),
      field("Maximum ACU", { ...size, name: "max_acu", min: 1, value: max_acu }, "You pay only for what it has."),
    ),
    field("Pause after, in seconds", pause, "Counts only with a minimum of 0."),
  ];
}

/** @type {(values: import("../ui/form.js").Values) => Range} */
function rangeFrom({ number }) {
  const range = { min_acu: number("min_acu") ?? 0, max_acu: number("max_acu") ?? 0 };
  return range.min_acu === 0 ? { ...range, auto_pause_seconds: number("auto_pause_seconds") ?? null } : range;
}

export function askToCreate() {
  const keyOf = keyMaker();
  /** @param {import("../ui/form.js").Values} values */
  async function action(values) {
    const engine = /** @type {Api["EngineKind"]} */ (values.text("engine"));
    const request = { name: values.text("name"), engine, readers: values.number("readers"), ...rangeFrom(values) };
    const cluster = await send("post", "/v1/clusters", {}, request, keyOf(request));
    showPassword(`${cluster.name} is being created`, cluster, () => location.assign(`#/clusters/${cluster.id}`));
  }
  ask("Create a cluster", { submit: "Create", action }, [
    field("Name", { name: "name", required: true, maxlength: 63 }, "Letters, digits and hyphens, with a letter first."),
    row(
      choice("Engine", "engine", ENGINES),
      field("Readers", { name: "readers", type: "number", min: 0, max: 15, value: 0 }),
    ),
    rangeFields({ min_acu: 0.5, max_acu: 4 }),
  ]);
}

/** @type {(cluster: Api["Cluster"]) => View} */
export const certificateButton = ({ name, ca_certificate }) =>
  button("Download the certificate", () => save(`${name}.pem`, ca_certificate));

/** @type {(title: string, cluster: Api["Cluster"], done: () => void) => void} */
function showPassword(title, cluster, done) {
  const password = cluster.credentials?.password ?? "";
  const content = (/** @type {() => void} */ close) => [
    notice("warn", "The password is shown only now. Keep it before you close this."),
    copyable("Connection URL", cluster.url.replace("@", `:${encodeURIComponent(password)}@`)),
    copyable("Password", password),
    h("div.actions", {}, certificateButton(cluster), button("Done", close, "primary")),
  ];
  showOnce(title, content, done);
}

/** @type {(visit: Visit, cluster: Api["Cluster"], proposed?: Range) => void} */
export function askForRange(visit, cluster, proposed = cluster) {
  /** @param {import("../ui/form.js").Values} values */
  async function action(values) {
    const changed = await send("patch", "/v1/clusters/{name}", { name: cluster.id }, rangeFrom(values));
    toast(`${changed.name} now ranges from ${rangeOf(changed)}.`);
    visit.refresh();
  }
  ask(`Change the range of ${cluster.name}`, { submit: "Save", action }, [
    h("p.muted", {}, "It follows at once, with its connections open."),
    rangeFields({ ...cluster, ...proposed }),
  ]);
}

/** @type {(visit: Visit, cluster: Api["Cluster"]) => void} */
export function askForPassword(visit, { id, name }) {
  const rotate = () => send("post", "/v1/clusters/{name}/rotate-password", { name: id });
  const action = async () => showPassword(`${name} has a new password`, await rotate(), () => visit.refresh());
  ask(`Give ${name} a new password?`, { submit: "Rotate", isDangerous: true, action }, [
    h("p", {}, "New connections will need the new one."),
  ]);
}

/** @type {(cluster: Api["Cluster"]) => void} */
export function askToDelete({ id, name }) {
  /** @param {import("../ui/form.js").Values} values */
  async function action(values) {
    if (values.text("name") !== name) throw new Problem(422, `type ${name} to confirm`);
    const { restorable_until } = await send("delete", "/v1/clusters/{name}", { name: id });
    toast(`${name} is deleted${restorable_until ? `, and can be restored until ${date(restorable_until)}` : ""}.`);
    location.assign("#/clusters");
  }
  ask(`Delete ${name}?`, { submit: "Delete", isDangerous: true, action }, [
    h(
      "p",
      {},
      "Its engines stop at once. For a limited time, this brings it back: ",
      h("code", {}, `tidepool cluster restore ${id}`),
    ),
    field("Its name, to confirm", { name: "name", required: true }),
  ]);
}
