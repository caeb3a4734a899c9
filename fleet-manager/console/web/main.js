// Signs the user in, and shows the page that the address names.

import { clusterPage } from "./clusters/cluster.js";
import { instancePage } from "./clusters/instance.js";
import { clustersPage } from "./clusters/list.js";
import { get, Problem, token } from "./core/api.js";
import { h, render } from "./core/dom.js";
import { keepingFocus } from "./core/focus.js";
import { cause } from "./core/format.js";
import { Visit } from "./core/visit.js";
import { eventsPage } from "./events.js";
import { hostPage } from "./fleet/host.js";
import { movePage, movesPage } from "./fleet/moves.js";
import { fleetPage } from "./fleet/overview.js";
import { capacityPage } from "./planning/capacity.js";
import { sectionsOf, shell } from "./shell.js";
import { signInPage } from "./sign-in.js";
import { empty, heading, loading } from "./ui/parts.js";

const RETRY_MS = 2000;

/** @type {[RegExp, Page][]} */
const PAGES = [
  [/^#\/fleet$/, fleetPage],
  [/^#\/fleet\/([\w.-]+)$/, hostPage],
  [/^#\/moves$/, movesPage],
  [/^#\/moves\/(\w+)$/, movePage],
  [/^#\/clusters$/, clustersPage],
  [/^#\/clusters\/([\w-]+)$/, clusterPage],
  [/^#\/instances\/(\w+)$/, instancePage],
  [/^#\/capacity$/, capacityPage],
  [/^#\/events$/, eventsPage],
];

/** @type {Page} */
const missingPage = () => () => [heading("Not found"), empty("There is no such page", "Choose one from the menu.")];

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
/** @type {Visit | undefined} */
let visit;
/** @type {() => View} */
let draw = loading;

function redraw() {
  keepingFocus(() => render(app, draw()));
  document.title = [app.querySelector("h1")?.textContent, "Tidepool"].filter(Boolean).join(" · ");
}

function leave() {
  if (visit) visit.hasEnded = true;
  visit = undefined;
  for (const dialog of document.querySelectorAll("dialog")) if (!dialog.hasAttribute("closedby")) dialog.close();
}

/** @param {Api["Caller"]} caller */
function open(caller) {
  leave();
  if (location.hash.length <= 2) history.replaceState(null, "", `#/${sectionsOf(caller)[0]}`);
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(location.hash)) ?? [/$/, missingPage];
  const present = new Visit(caller, redraw);
  const content = page(present, location.hash.match(pattern)?.[1] ?? "");
  visit = present;
  draw = () => shell(present, content(), signOut);
  redraw();
  scrollTo(0, 0);
  app.querySelector("main")?.focus({ preventScroll: true });
}

/** @param {string} given */
async function signIn(given) {
  // Nothing else fits in a header.
  if (!/^[!-~]+$/.test(given)) throw new Problem(401, "that is not a token; one begins with tp_, and has no spaces");
  token.set(given);
  open(await get("/v1/caller"));
}

/** @param {unknown} [error] */
function askForToken(error) {
  leave();
  draw = () => signInPage(signIn, error);
  redraw();
  app.querySelector("input")?.focus();
}

function signOut() {
  token.forget();
  // A new page, so that nothing that this user has seen stays in memory.
  location.replace(location.pathname);
}

addEventListener("hashchange", () => visit && open(visit.caller));
addEventListener("themechange", redraw);
addEventListener("visibilitychange", () => document.hidden || visit?.refresh());
addEventListener("unauthorized", (event) => {
  token.forget();
  if (visit && event instanceof ErrorEvent) askForToken(event.error);
});

/** After a reload. Only a refusal of the token asks for another. */
async function resume(/** @type {string} */ kept) {
  try {
    await signIn(kept);
  } catch (error) {
    if (!token.get()) return askForToken(error);
    draw = () => h("main", { role: "alert" }, empty("The fleet cannot be reached", `${cause(error)} Trying again.`));
    redraw();
    setTimeout(resume, RETRY_MS, kept);
  }
}

const kept = token.get();
redraw();
if (kept) resume(kept);
else askForToken();
