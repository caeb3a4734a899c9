// A plan that is done: its forecast, its options and its report.

import { download } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, capitalised, count, date, finePercent, moment, number, percent, sentence } from "../core/format.js";
import { chart } from "../ui/chart.js";
import { reporting } from "../ui/form.js";
import { button, card, empty, meter, notice, table } from "../ui/parts.js";

const DAY_MS = 86_400_000;
const METHODS = {
  last_week: "the same as last week",
  mstl_line: "daily and weekly seasons on a straight trend",
  mstl_ets: "daily and weekly seasons on a smoothed trend",
};

/** @type {(planning: Api["Planning"], plan: Api["Plan"]) => View} */
export function planCards({ id, started_at }, plan) {
  /** @type {(label: string, format: string) => View} */
  const report = (label, format) =>
    button(
      label,
      reporting(() => download(`tidepool-plan.${format}`, "/v1/plans/{id}", { id, format })),
    );
  const list = plan.assumptions.map((assumption) => h("li", {}, assumption));
  return [
    card(
      "Forecast",
      plan.forecast ? forecast(plan.forecast) : empty("There is no forecast yet", sentence(plan.no_forecast ?? "")),
    ),
    card(
      "Hosts and what-ifs",
      [
        h("p.muted", {}, `Made on ${moment(started_at)}, from ${count(plan.instances, "instance")}.`),
        h(
          "div.notices",
          {},
          plan.warnings.map((warning) => notice("warn", sentence(warning))),
        ),
        options(plan.options),
        h(
          "details",
          {},
          h("summary", {}, "What it assumes"),
          h("ul", {}, h("li", {}, `It replays ${plan.source}.`), list),
        ),
      ],
      [report("Download the report", "html"), report("Table as CSV", "csv")],
    ),
  ];
}

/** @type {(forecast: Api["PlanForecast"]) => View} */
function forecast({ past_acu, days, fleet, method, backtests }) {
  const x = days.map((day) => Date.parse(day.from));
  const past = past_acu.map((_, index) => (x[0] ?? 0) - (past_acu.length - index) * DAY_MS);
  const tested = backtests.find((it) => it.method === method);
  const end = fleet?.runs_out && Date.parse(fleet.runs_out);
  return [
    chart("The daily peak of reserved capacity, past and forecast", {
      unit: "ACU",
      span: [past[0] ?? 0, x.at(-1) ?? 0],
      series: [
        { name: "Daily peak", x: past, y: past_acu, colour: "accent", style: "line" },
        { name: "90% interval, from", x, y: days.map((it) => it.low_acu), colour: "violet", style: "edge" },
        {
          name: "90% interval",
          x,
          y: days.map((it) => it.high_acu),
          notes: days.map((it) => `to ${acu(it.high_acu)}`),
          colour: "violet",
          style: "band",
        },
        { name: "Expected", x, y: days.map((it) => it.expected_acu), colour: "violet", style: "dashed" },
      ],
      levels: fleet
        ? [
            {
              at: fleet.carries_acu,
              label: `${count(fleet.hosts, "host")}: up to ${acu(fleet.carries_acu)}`,
              colour: "critical",
            },
          ]
        : [],
      stretches: end ? [{ from: end, to: end, label: `Runs out, ${date(end)}`, colour: "critical" }] : [],
    }),
    h(
      "p.muted.caption",
      {},
      `The method is ${METHODS[method] ?? method}.`,
      tested &&
        ` On this fleet's past it was off by ${percent(tested.error)}, and its interval held ${percent(tested.coverage)} of the hours.`,
    ),
  ];
}

/** @type {(options: Api["PlanOption"][]) => View} */
function options(options) {
  const most = Math.max(...options.map((it) => Math.max(it.at_maximum_hosts ?? 0, it.recommended_hosts ?? 0)));
  const hosts = (/** @type {number} */ hosts) => meter(hosts / most, number(hosts));
  const cost = (/** @type {Api["PlanOption"]} */ { monthly_cost: cost, at_maximum_monthly_cost: atMaximum }) => [
    cost == null ? "–" : number(Math.round(cost)),
    atMaximum != null && h("small.muted.above", {}, `${number(Math.round(atMaximum))} at maximum`),
  ];
  return table(options, {
    Load: (it) => h("strong", {}, capitalised(it.what_if ?? "as it is")),
    Host: (it) => it.shape,
    "Peak demand": (it) => acu(it.peak_demand_acu),
    "Hosts needed": (it) =>
      it.recommended_hosts == null ? sentence(it.problem ?? "none") : hosts(it.recommended_hosts),
    "With all at maximum": (it) => (it.at_maximum_hosts == null ? "–" : hosts(it.at_maximum_hosts)),
    ...(options.some((it) => it.at_maximum_monthly_cost != null) && { "A month, at your price": cost }),
    "Grown in place": (it) => finePercent(it.in_place_ratio),
  });
}
