import { get } from "./core/api.js";
import { h } from "./core/dom.js";
import { moment, word } from "./core/format.js";
import { pages } from "./ui/pages.js";
import { card, empty, heading, table } from "./ui/parts.js";

/** @type {(events: Api["Event"][]) => View} */
export function eventTable(events) {
  if (!events.length) return empty("Nothing has happened yet", "Changes, pauses and moves will be listed here.");
  return table(events, {
    Time: (it) => h("span.nowrap", {}, moment(it.time)),
    Event: (it) => h("span.nowrap", {}, word(it.kind)),
    Details: (it) => it.message,
  });
}

/** @type {Page} */
export function eventsPage(visit) {
  const events = pages(visit, (page) => get("/v1/events", page));
  return () => [heading("Events", "What has happened, newest first."), card("", events(eventTable))];
}
