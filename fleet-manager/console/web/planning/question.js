// What a planner asks.

import { Problem, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { field, form, row } from "../ui/form.js";

/** @type {(values: import("../ui/form.js").Values) => Api["PlanRequest"]} */
function question({ number }) {
  const [growth, instances, acu] = [number("growth"), number("instances"), number("acu")];
  const [size, price] = [number("host_acu"), number("price")];
  if ((instances === undefined) !== (acu === undefined))
    throw new Problem(422, "a new tenant needs both its instances and their ACU");
  if (price !== undefined && size === undefined) throw new Problem(422, "a price needs the host size that it is for");
  /** @type {Api["WhatIf"][]} */
  const changes = [
    ...(growth ? [{ growth: growth / 100 }] : []),
    ...(instances && acu ? [{ new_tenant: { instances, acu } }] : []),
  ];
  return {
    days: number("days"),
    forecast_days: number("forecast_days"),
    lose_hosts: number("lose_hosts"),
    shapes: size ? [{ acu: size, price_per_hour: price }] : [],
    what_ifs: changes.length > 1 ? [...changes, Object.assign({}, ...changes)] : changes,
  };
}

/** @type {(begun: () => Promise<unknown>) => View} */
export function questionForm(begun) {
  /** @type {(label: string, name: string, limits: object) => View} */
  const figure = (label, name, limits) => field(label, { name, type: "number", ...limits });
  /** @type {(title: string, ...fields: View[]) => View} */
  const group = (title, ...fields) => h("fieldset", {}, h("legend", {}, title), row(fields));
  return form(
    { submit: "Make the plan", action: (values) => send("post", "/v1/plans", {}, question(values)).then(begun) },
    [
      h("p.muted", {}, "A plan replays the fleet's history on fewer and fewer hosts. Every field may be left empty."),
      h(
        "div.groups",
        {},
        group(
          "What if",
          figure("Growth, in %", "growth", { min: 0, max: 1000, step: "any" }),
          figure("New instances", "instances", { min: 1, max: 100_000 }),
          figure("ACU of each", "acu", { min: 0.5, max: 256, step: 0.5 }),
        ),
        group(
          "Hosts",
          figure("Size, in ACU", "host_acu", { min: 1, max: 100_000, step: 0.5, placeholder: "As now" }),
          figure("Price an hour", "price", { min: 0, step: "any" }),
          figure("Spare hosts", "lose_hosts", { min: 0, max: 10_000, placeholder: 0 }),
        ),
        group(
          "Days",
          figure("To replay", "days", { min: 0.01, max: 400, step: "any", placeholder: 7 }),
          figure("To forecast", "forecast_days", { min: 1, max: 365, placeholder: 90 }),
        ),
      ),
    ],
  );
}
