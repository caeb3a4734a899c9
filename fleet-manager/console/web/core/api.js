// The token stays in this tab, and travels only in a header. With no cookie, another site has nothing to ride on.

const STORED = "tidepool.token";
const DEADLINE_MS = 30_000;

export class Problem extends Error {
  /**
   * @param {number} status Zero if there was no answer.
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(STORED),
  set: (/** @type {string} */ value) => sessionStorage.setItem(STORED, value),
  forget: () => sessionStorage.removeItem(STORED),
};

/** @typedef {Record<string, string | number | null | undefined>} Values Those that the route does not name go in the query. */

/** @type {(route: string, values: Values) => string} */
function address(route, values) {
  const path = route.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(values[name] ?? ""));
  const rest = Object.entries(values).filter(([name, value]) => value != null && !route.includes(`{${name}}`));
  const query = new URLSearchParams(rest.map(([name, value]) => [name, String(value)]));
  // Relative, so that a proxy may serve the fleet beneath a path.
  return `.${path}${query.size ? `?${query}` : ""}`;
}

/** @type {(method: Method, route: string, values: Values, body?: unknown, key?: string) => Promise<Response>} */
async function request(method, route, values, body, key) {
  const response = await fetch(address(route, values), {
    method: method.toUpperCase(),
    headers: { authorization: `Bearer ${token.get()}`, ...(key && { "idempotency-key": key }) },
    body: JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(DEADLINE_MS),
  }).catch(() => {
    const doubt = method === "get" ? "" : ", so the change may or may not have been made";
    throw new Problem(0, `the fleet manager does not answer${doubt}`);
  });
  if (response.ok) return response;
  const document = await response.json().catch(() => null);
  const problem = new Problem(response.status, document?.detail ?? `the answer had the status ${response.status}`);
  if (response.status === 401) dispatchEvent(new ErrorEvent("unauthorized", { error: problem }));
  throw problem;
}

/** @type {<R extends Route<"get">>(route: R, values?: Values) => Promise<Answer<"get", R>>} */
export const get = async (route, values = {}) => (await request("get", route, values)).json();

/** @type {<M extends Method, R extends Route<M>>(method: M, route: R, values: Values, body?: Sent<M, R>, key?: string) => Promise<Answer<M, R>>} */
export const send = async (method, route, values, body, key) =>
  (await request(method, route, values, body, key)).json();

/** @type {(name: string, route: Route<"get">, values: Values) => Promise<void>} */
export async function download(name, route, values) {
  save(name, await (await request("get", route, values)).blob());
}

/** @type {(name: string, content: BlobPart) => void} */
export function save(name, content) {
  // Of no type that a browser would show as a page of this origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DEADLINE_MS);
}

/** Gives the same Idempotency-Key for the same request, so that trying again creates nothing twice. */
export function keyMaker() {
  /** @type {Map<string, string>} */
  const keys = new Map();
  return (/** @type {unknown} */ body) => {
    const key = keys.get(JSON.stringify(body)) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    keys.set(JSON.stringify(body), key);
    return key;
  };
}
