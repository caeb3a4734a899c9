// What is around every page.

import { h } from "./core/dom.js";
import { cause, word } from "./core/format.js";
import { isDark, toggleTheme } from "./core/theme.js";
import { brand, button, notice } from "./ui/parts.js";

/** @type {Record<string, string[]>} */
const SECTIONS = {
  operator: ["fleet", "moves", "clusters", "capacity", "events"],
  planner: ["capacity", "fleet", "moves", "clusters", "events"],
};

/** The first is home. It is the API that refuses the rest. */
export const sectionsOf = (/** @type {Api["Caller"]} */ caller) => SECTIONS[caller.role] ?? ["clusters", "events"];

/** @type {(visit: Visit, content: View, signOut: () => void) => View} */
export function shell({ caller, staleness }, content, signOut) {
  const link = (/** @type {string} */ section) =>
    h("a", { href: `#/${section}`, "aria-current": location.hash.split("/")[1] === section && "page" }, word(section));
  const isTenant = caller.role === "tenant";
  return h(
    "div.shell",
    { key: "shell" },
    h("button.skip", { type: "button", onclick: () => document.querySelector("main")?.focus() }, "Skip to the page"),
    h(
      "header.side",
      {},
      brand(),
      h("nav", { "aria-label": "Sections" }, sectionsOf(caller).map(link), h("a", { href: "docs" }, "API")),
      h(
        "div.account",
        {},
        h(
          "p",
          {},
          h("span.muted", {}, isTenant ? "Tenant" : "Signed in as"),
          h("strong", {}, isTenant ? caller.tenant : word(caller.role)),
        ),
        button(isDark() ? "Light" : "Dark", toggleTheme),
        button("Sign out", signOut),
      ),
    ),
    h(
      "main",
      { key: location.hash, tabindex: -1 },
      !!staleness && notice("warn", `This page is out of date. ${cause(staleness)} Trying again.`),
      content,
    ),
  );
}
