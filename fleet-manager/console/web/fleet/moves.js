import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, moment, sentence } from "../core/format.js";
import { pages } from "../ui/pages.js";
import { badge, card, empty, facts, heading, link, loaded, notice, table } from "../ui/parts.js";
import { decisionCards } from "./decision.js";

/** @type {(move: Api["Migration"]) => View} */
const route = ({ from, to }) => [link("fleet", from), " → ", link("fleet", to)];

/** @type {(moves: Api["Migration"][]) => View} */
export function moveTable(moves) {
  if (!moves.length)
    return empty("Nothing has moved", "The fleet moves instances off hosts that are filling or being drained.");
  return table(moves, {
    Move: (it) => [h("strong", {}, link("moves", it.id)), h("small.muted.above.nowrap", {}, moment(it.started_at))],
    Hosts: (it) => h("span.nowrap", {}, route(it)),
    Phase: (it) => badge(it.phase),
    Why: (it) => sentence(it.reason),
  });
}

/** @type {Page} */
export function movesPage(visit) {
  const moves = pages(visit, (page) => get("/v1/migrations", page));
  return () => [
    heading("Moves", "Migrations, newest first. Open one to see what was weighed."),
    card("", moves(moveTable)),
  ];
}

/** @type {Page} */
export function movePage(visit, id) {
  const watched = visit.watch(() => get("/v1/migrations/{id}", { id }));
  return () => [
    heading(`Move ${id}`, watched.data && badge(watched.data.phase)),
    loaded(watched, (move) => [
      move.error && notice("bad", sentence(move.error)),
      card("Why it moved", [
        h("p.lead", {}, sentence(move.reason)),
        facts({
          Instance: link("instances", move.instance),
          Hosts: route(move),
          Way: `${move.live ? "Live, with its connections open" : "By a restart"}${move.copies_volume ? ", copying its volume" : ""}`,
          Began: moment(move.started_at),
          Took: move.ended_at && duration((Date.parse(move.ended_at) - Date.parse(move.started_at)) / 1000),
          Policy: move.decision.policy,
          Candidates: !move.decision.instances && "None were weighed: the instance was given",
        }),
      ]),
      decisionCards(move.decision),
    ]),
  ];
}
