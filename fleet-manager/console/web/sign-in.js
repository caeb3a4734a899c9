import { h } from "./core/dom.js";
import { field, form } from "./ui/form.js";
import { brand } from "./ui/parts.js";

/** @type {(signIn: (token: string) => Promise<void>, error: unknown) => View} */
export function signInPage(signIn, error) {
  return h(
    "main.sign-in",
    {},
    h(
      "div.card",
      {},
      brand(),
      h("h1", {}, "Sign in"),
      form({ submit: "Sign in", error, action: (values) => signIn(values.text("token")) }, [
        field("Token", { name: "token", type: "password", required: true }, "It is kept in this tab only."),
      ]),
      h(
        "p.muted",
        {},
        "Your operator gives you a token. For a fleet of your own, it is in the file ",
        h("code", {}, "env"),
        " that ",
        h("code", {}, "tidepool up"),
        " wrote.",
      ),
    ),
  );
}
