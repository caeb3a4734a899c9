// Forms, dialogs, and the messages that follow them. A refusal is shown in its form, with what was typed kept.

import { h, render } from "../core/dom.js";
import { cause } from "../core/format.js";
import { button, notice } from "./parts.js";

const TOAST_MS = 6000;

/** @typedef {{text: (name: string) => string, number: (name: string) => number | undefined}} Values */
/** @typedef {{submit: string, isDangerous?: boolean, error?: unknown, cancel?: () => void, action: (values: Values) => Promise<unknown>}} Form */

/** @type {(label: string, input: import("../core/dom.js").Props, hint?: string) => View} */
export function field(label, input, hint) {
  const control = h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...input });
  return h("label.field", {}, h("span", {}, label), control, h("small.muted", {}, hint));
}

/** @type {(label: string, name: string, options: Record<string, string>) => View} */
export function choice(label, name, options) {
  const all = Object.entries(options).map(([value, text]) => h("option", { value }, text));
  return h("label.field", {}, h("span", {}, label), h("select", { name }, all));
}

/** @type {(...fields: View[]) => View} */
export const row = (...fields) => h("div.fields", {}, fields);

/** Shows the last refusal. It is an element of its own, so that redrawing the page leaves it alone. */
class Refusal extends HTMLElement {
  /** @param {unknown} error */
  set error(error) {
    render(this, !!error && notice("bad", cause(error)));
  }
}
customElements.define("form-refusal", Refusal);

/** @type {(form: Form, fields: View) => View} */
export function form({ submit, isDangerous, error, cancel, action }, fields) {
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const element = /** @type {HTMLFormElement} */ (event.target);
    if (element.ariaBusy) return;
    const [data, refusal] = [new FormData(element), /** @type {Refusal} */ (element.querySelector("form-refusal"))];
    const text = (/** @type {string} */ name) => String(data.get(name) ?? "").trim();
    [element.ariaBusy, refusal.error] = ["true", null];
    try {
      await action({ text, number: (name) => (text(name) ? Number(text(name)) : undefined) });
    } catch (error) {
      refusal.error = error;
    }
    element.ariaBusy = null;
  }
  const buttons = [cancel && button("Cancel", cancel), h(`button.${isDangerous ? "danger" : "primary"}`, {}, submit)];
  return h("form", { onsubmit }, fields, h("form-refusal", { error }), h("div.actions", {}, buttons));
}

/** @type {(title: string, content: (close: () => void) => View) => HTMLDialogElement} */
function openDialog(title, content) {
  const dialog = Object.assign(document.createElement("dialog"), { ariaLabel: title });
  dialog.onclose = () => dialog.remove();
  render(dialog, [h("h2", {}, title), content(() => dialog.close())]);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * For what is shown only once. Neither Escape nor leaving the page takes it away unasked.
 * @type {(title: string, content: (close: () => void) => View, closed: () => void) => void}
 */
export function showOnce(title, content, closed) {
  const [dialog, open] = [openDialog(title, content), new AbortController()];
  const refuse = (/** @type {Event} */ event) => event.preventDefault();
  dialog.setAttribute("closedby", "none");
  dialog.oncancel = refuse;
  addEventListener("beforeunload", refuse, { signal: open.signal });
  dialog.addEventListener("close", () => {
    open.abort();
    closed();
  });
}

/**
 * A form in a dialog, which closes once its action has succeeded.
 * @type {(title: string, form: Form, fields: View) => void}
 */
export function ask(title, options, fields) {
  openDialog(title, (close) =>
    form({ ...options, cancel: close, action: (it) => options.action(it).then(close) }, fields),
  );
}

/** @type {(message: string, tone?: import("./parts.js").Tone) => void} */
export function toast(message, tone = "good") {
  const element = Object.assign(document.createElement("div"), { className: `notice ${tone}`, textContent: message });
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), tone === "bad" ? 3 * TOAST_MS : TOAST_MS);
}

/** @type {(action: () => Promise<unknown>) => () => Promise<unknown>} For a button that has no form to show a failure in. */
export const reporting = (action) => () => action().catch((error) => toast(cause(error), "bad"));

/** @type {(label: string, text: string) => View} */
export function copyable(label, text) {
  /** @param {MouseEvent} event */
  async function copy({ target }) {
    const pressed = /** @type {HTMLButtonElement} */ (target);
    try {
      await navigator.clipboard.writeText(text);
      render(pressed, "Copied");
    } catch {
      // Browsers keep the clipboard from pages without TLS.
      getSelection()?.selectAllChildren(pressed.previousSibling ?? pressed);
      render(pressed, "Selected");
    }
  }
  const control = h(
    "button",
    { type: "button", onclick: copy, "aria-live": "polite", title: `Copy the ${label}` },
    "Copy",
  );
  return h(
    "div.field",
    { role: "group", "aria-label": label },
    h("span", {}, label),
    h("div.copyable", {}, h("code", {}, text), control),
  );
}
