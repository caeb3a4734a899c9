// An instance's demand, capacity and reservation over time, with its cluster's pauses and moves.

import { h } from "../core/dom.js";
import { acu, duration } from "../core/format.js";
import { chart } from "../ui/chart.js";
import { empty } from "../ui/parts.js";

/** @typedef {import("../ui/figure.js").Series} Series */

const MARKS = /** @type {const} */ ([
  { kind: "instance_paused", name: "Paused", colour: "muted", style: "dots" },
  { kind: "instance_woken", name: "Woke", colour: "good", style: "dots" },
  { kind: "migration_completed", name: "Moved", colour: "violet", style: "diamonds" },
  { kind: "promotion_completed", name: "New writer", colour: "critical", style: "diamonds" },
]);
/** A hover label does not wrap. */
const LONGEST_NOTE = 60;

/** @type {(events: Api["Event"][], start: number, step: number) => Series[]} */
function marks(events, start, step) {
  // On a step, so that one hover label has the mark and the figures.
  const stepOf = (/** @type {Api["Event"]} */ { time }) => start + Math.floor((Date.parse(time) - start) / step) * step;
  const note = (/** @type {Api["Event"]} */ { message }) =>
    message.length > LONGEST_NOTE ? `${message.slice(0, LONGEST_NOTE)}…` : message;
  return MARKS.flatMap(({ kind, ...look }) => {
    const found = events.filter((event) => event.kind === kind);
    return found.length ? { ...look, x: found.map(stepOf), y: found.map(() => 0), notes: found.map(note) } : [];
  });
}

/** @type {(points: Api["HistoryPoint"][], step: number) => {from: number, to: number, colour: string}[]} */
function standstills(points, step) {
  /** @type {ReturnType<typeof standstills>} */
  const stretches = [];
  for (const from of points.filter((point) => point.capacity_acu === 0).map((point) => Date.parse(point.time))) {
    const last = stretches.at(-1);
    if (last?.to === from) last.to += step;
    else stretches.push({ from, to: from + step, colour: "muted" });
  }
  return stretches;
}

/** @type {(history: Api["ClusterHistory"], instance: string | undefined, cluster: Api["Cluster"]) => View} */
export function sizeChart(history, instance, cluster) {
  const points = history.instances.find((it) => it.instance === instance)?.points ?? [];
  const [x, step] = [points.map((point) => Date.parse(point.time)), history.step_seconds * 1000];
  const [start, end] = [x[0], x.at(-1)];
  if (!start || !end || start === end)
    return empty("No history in this period", "It is drawn from when the instance first runs.");
  const peak = Math.max(
    ...points.map((point) => Math.max(point.demand_acu ?? 0, point.reserved_acu ?? point.capacity_acu)),
  );
  return [
    chart("Demand, capacity and reservation over time", {
      unit: "ACU",
      span: [start, end],
      series: [
        { name: "Capacity", x, y: points.map((it) => it.capacity_acu), colour: "accent", style: "area" },
        {
          name: "Reservation",
          x,
          y: points.map((it) => it.reserved_acu ?? null),
          colour: "text",
          style: "dottedSteps",
        },
        { name: "Demand", x, y: points.map((it) => it.demand_acu ?? null), colour: "hot", style: "steps" },
        ...marks(
          history.marks.filter((it) => (it.instance ?? instance) === instance),
          start,
          step,
        ),
      ],
      // One far above would flatten the rest.
      levels:
        cluster.max_acu <= 4 * peak
          ? [{ at: cluster.max_acu, label: `Maximum, ${acu(cluster.max_acu)}`, colour: "muted" }]
          : [],
      stretches: standstills(points, step),
    }),
    h(
      "p.muted.caption",
      {},
      `The peak of every ${duration(history.step_seconds)}. Capacity is what is billed. Demand above it is an estimate. Grey is paused or stopped.`,
      points.some((it) => it.demand_acu == null) && " Demand and reservation are not known for all of this period.",
    ),
  ];
}
