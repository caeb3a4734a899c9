// Figures with their units.

/** @type {(options: Intl.NumberFormatOptions) => (value: number) => string} */
const figures = (options) => new Intl.NumberFormat("en", options).format;

export const number = figures({ maximumFractionDigits: 1 });
export const percent = figures({ style: "percent" });
export const finePercent = figures({ style: "percent", maximumFractionDigits: 2 });
/** For amounts that may be tiny. */
export const precise = (/** @type {number} */ value) =>
  Math.abs(value) < 100 ? figures({ maximumSignificantDigits: 3 })(value) : number(value);

export const acu = (/** @type {number} */ value) => `${number(value)} ACU`;

/** @type {(value: number, noun: string) => string} */
export const count = (value, noun) => `${number(value)}\u00a0${noun}${value === 1 ? "" : "s"}`;

/** @type {(value: number, currency: string) => string} */
export function money(value, currency) {
  return figures({ style: "currency", currency, ...(value > 0 && value < 0.1 && { maximumSignificantDigits: 2 }) })(
    value,
  );
}

/** @type {(value: number) => string} */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${number(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${number(seconds / 3600)} h` : count(seconds / 86_400, "day");
}

/** @type {(options: Intl.DateTimeFormatOptions) => (time: string | number) => string} */
function times(options) {
  const format = new Intl.DateTimeFormat("en-GB", options).format;
  return (time) => format(new Date(time));
}

export const date = times({ dateStyle: "medium" });
export const moment = times({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit" });

/** A value such as `storage_full`, for people. */
export const word = (/** @type {string} */ value) => capitalised(value.replaceAll("_", " "));

/** A leading id or field name keeps its case. */
export const capitalised = (/** @type {string} */ text) =>
  text.replace(/^[a-z](?=[a-z]*(\s|,|$))/, (letter) => letter.toUpperCase());

export const sentence = (/** @type {string} */ clause) => capitalised(clause).replace(/[^.]$/, "$&.");

export const cause = (/** @type {unknown} */ error) => sentence(error instanceof Error ? error.message : String(error));
