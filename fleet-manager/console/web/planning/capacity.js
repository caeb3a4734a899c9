import { get, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { acu, date, number, percent, sentence } from "../core/format.js";
import { reservedStat } from "../fleet/overview.js";
import { chart } from "../ui/chart.js";
import { reporting } from "../ui/form.js";
import { button, card, empty, heading, loaded, notice, stat, stats, switcher } from "../ui/parts.js";
import { planCards } from "./plan.js";
import { questionForm } from "./question.js";

/** @type {Record<string, number>} */
const DAYS = { "7 days": 7, "30 days": 30, "1 year": 365 };
const HOUR_MS = 3_600_000;

/** @type {Page} */
export function capacityPage(visit) {
  let period = "30 days";
  const overview = visit.watch(() => get("/v1/fleet"), 10);
  const size = visit.watch(() => get("/v1/fleet-size"), 10);
  const history = visit.watch(() => get("/v1/fleet/history", { days: DAYS[period] }), 30);
  /** @type {import("../core/visit.js").Watch<{items: Api["Planning"][]}>} */
  const plans = visit.watch(
    () => get("/v1/plans"),
    () => (plans.data?.items[0]?.state === "running" ? 1 : 10),
  );
  const periods = () =>
    switcher("Period", Object.keys(DAYS), period, (option) => {
      period = option;
      history.restart();
    });
  return () => {
    const done = plans.data?.items.find((it) => it.plan);
    const advice = size.data?.advice;
    return [
      heading("Capacity", "How full the fleet is, when it runs out, and what it would need."),
      loaded(overview, (fleet) => [
        stats(
          reservedStat(fleet),
          stat("Hosts", number(fleet.hosts.length), advice && `${number(advice.wanted_hosts)} advised now`),
          recommended(done?.plan),
          runsOut(done?.plan),
        ),
        card(
          "Reserved capacity",
          [
            loaded(history, (it) => peaks(it.hours, fleet)),
            advice && h("p.muted.caption", {}, sentence(advice.reason)),
          ],
          periods(),
        ),
        card("Make a plan", [
          questionForm(() => plans.refresh()),
          loaded(plans, ({ items }) => progress(visit, items[0])),
        ]),
        done?.plan && planCards(done, done.plan),
      ]),
    ];
  };
}

/** @type {(plan: Api["Plan"] | null | undefined) => View} */
function recommended(plan) {
  const hosts = plan?.recommended_hosts;
  const note = !plan
    ? "Make a plan to see"
    : hosts == null
      ? "No number meets the service level"
      : `of ${plan.shape}, by the latest plan`;
  return stat("Hosts needed", hosts == null ? "–" : number(hosts), note);
}

/** @type {(plan: Api["Plan"] | null | undefined) => View} */
function runsOut(plan) {
  const runway = plan?.forecast?.fleet;
  const end = plan?.forecast?.days.at(-1)?.from;
  if (!runway || !end) return stat("Runs out", "–", !plan ? "Make a plan to see" : "The plan has no date");
  const { runs_out, earliest, latest } = runway;
  if (!runs_out)
    return stat(
      "Runs out",
      `After ${date(end)}`,
      earliest ? `but perhaps by ${date(earliest)}` : "Not within the forecast",
    );
  return stat(
    "Runs out",
    date(runs_out),
    `${date(earliest ?? runs_out)} to ${latest ? date(latest) : "beyond the forecast"}`,
    "warn",
  );
}

/** @type {(hours: Api["HourlyPeak"][], fleet: Api["Overview"]) => View} */
function peaks(hours, { capacity_acu, time }) {
  if (!hours.length) return empty("No history yet", "The peak of each hour is recorded once a host has joined.");
  // Each hour's line lasts for the hour, and breaks where hours are missing.
  const points = hours.flatMap(({ from, reserved_acu }, index) => {
    const [start, next] = [Date.parse(from), hours[index + 1]];
    const end = Math.min(start + HOUR_MS, Date.parse(time));
    const whole = { x: start, y: reserved_acu };
    if (next && Date.parse(next.from) === start + HOUR_MS) return whole;
    return [whole, { x: end, y: reserved_acu }, { x: end, y: null }];
  });
  const notes = points.map(({ y }) => `${acu(y ?? 0)}, ${percent((y ?? 0) / capacity_acu || 0)} of today's fleet`);
  return chart("The most that was reserved in each hour", {
    unit: "ACU",
    series: [
      {
        name: "Hourly peak",
        x: points.map((it) => it.x),
        y: points.map((it) => it.y),
        notes,
        colour: "accent",
        style: "steps",
      },
    ],
    levels: [{ at: capacity_acu, label: `Today's fleet, ${acu(capacity_acu)}`, colour: "muted" }],
  });
}

/** @type {(visit: Visit, latest: Api["Planning"] | undefined) => View} */
function progress(visit, latest) {
  if (latest?.error) return notice("bad", `The latest plan failed: ${latest.error}.`);
  if (latest?.state !== "running") return null;
  const cancel = () => send("delete", "/v1/plans/{id}", { id: latest.id }).then(() => visit.refresh());
  const bar = h("progress", { value: latest.progress, "aria-label": "The plan's progress" });
  return h(
    "div.notice.info.actions",
    {},
    "Replaying the fleet's history",
    bar,
    percent(latest.progress),
    button("Cancel", reporting(cancel)),
  );
}
