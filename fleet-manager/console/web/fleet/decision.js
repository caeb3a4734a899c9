// What the fleet weighed, and why the winner won.

import { h } from "../core/dom.js";
import { capitalised, count, number } from "../core/format.js";
import { card, link, table } from "../ui/parts.js";

/** @type {(decision: Api["Decision"] | null | undefined) => View} */
export function decisionCards(decision) {
  return [
    decision?.instances && card("Which instance leaves", weighing(decision.instances, "instances", "candidate")),
    decision?.destinations && card("Where it goes", weighing(decision.destinations, "fleet", "host")),
  ];
}

/** @type {(rank: number) => string} */
const rankOf = (rank) => String(Number(rank.toPrecision(4)));

/** @type {(choice: Api["Choice"], noun: string) => string} In the order in which the policy compares. */
function verdict({ considered, ranked: [winner, second] }, noun) {
  if (!winner)
    return considered ? `Of ${count(considered, noun)}, none passed the rules.` : `There was no ${noun} to weigh.`;
  const won = `Of ${count(considered, noun)}, ${winner.id} won`;
  if (!second) return `${won}, as the only one that passed the rules.`;
  if (winner.preference > second.preference) {
    const edge = winner.meets.filter((preference) => !second.meets.includes(preference));
    return `${won} on preferences, with ${winner.preference} points to the ${second.preference} of ${second.id}: ${edge.join("; ")}.`;
  }
  if (winner.rank === second.rank)
    return `${won} by its id, since ${second.id} was as good in preferences and in rank.`;
  return `${won} on rank, ${rankOf(winner.rank - second.rank)} ahead of ${second.id}, which was as good in preferences.`;
}

/** @type {(choice: Api["Choice"], section: string, noun: string) => View} */
function weighing(choice, section, noun) {
  const examples = (/** @type {Api["Filtered"]} */ { examples, count }) => [
    examples.map((id, index) => [index > 0 && ", ", link(section, id)]),
    examples.length > 0 && count > examples.length && ` and ${number(count - examples.length)} more`,
  ];
  return [
    h("p.lead", {}, verdict(choice, noun)),
    choice.ranked.length > 0 &&
      table(choice.ranked, {
        "The best": (it, place) => [link(section, it.id), " ", place === 0 && h("span.badge.good", {}, "Chosen")],
        "Preferences met": (it) => capitalised(it.meets.join("; ")) || "None",
        Points: (it) => it.preference,
        Rank: (it) => rankOf(it.rank),
      }),
    choice.filtered.length > 0 &&
      table(choice.filtered, {
        "Ruled out because": (it) => capitalised(it.meaning),
        "How many": (it) => number(it.count),
        Which: examples,
      }),
  ];
}
