// One stay on one page: what it keeps loading, until the user leaves.

import { Problem } from "./api.js";

/** A slow answer is asked for less often, so that viewers cannot keep a fleet manager busy. */
const REST_FACTOR = 5;

/** @template T */
export class Watch {
  /** @type {T | undefined} */
  data;
  /** @type {unknown} With `data` too, that is out of date. */
  error;
  #timer = 0;
  #turn = 0;

  /**
   * @param {Visit} visit
   * @param {() => Promise<T>} load
   * @param {() => number} seconds Between loads.
   */
  constructor(visit, load, seconds) {
    this.visit = visit;
    this.load = load;
    this.seconds = seconds;
  }

  async refresh() {
    clearTimeout(this.#timer);
    const [turn, began] = [++this.#turn, performance.now()];
    const outcome = await this.load().then(
      (data) => ({ data, error: undefined }),
      (error) => ({ data: isRefusal(error) ? undefined : this.data, error }),
    );
    if (turn !== this.#turn || this.visit.hasEnded) return;
    Object.assign(this, outcome);
    this.visit.redraw();
    const rest = Math.max(this.seconds() * 1000, this.error ? 0 : (performance.now() - began) * REST_FACTOR);
    this.#timer = setTimeout(() => document.hidden || this.visit.hasEnded || this.refresh(), rest);
  }

  /** For when it is to load something else. */
  restart() {
    this.data = this.error = undefined;
    this.visit.redraw();
    return this.refresh();
  }
}

/** @type {(error: unknown) => boolean} */
function isRefusal(error) {
  return error instanceof Problem && [403, 404, 422].includes(error.status);
}

export class Visit {
  hasEnded = false;
  /** @type {Watch<unknown>[]} */
  #watches = [];

  /**
   * @param {Api["Caller"]} caller
   * @param {() => void} redraw
   */
  constructor(caller, redraw) {
    this.caller = caller;
    this.redraw = redraw;
  }

  /**
   * @template T
   * @param {() => Promise<T>} load
   * @param {number | (() => number)} seconds
   */
  watch(load, seconds = 2) {
    const watch = new Watch(this, load, typeof seconds === "number" ? () => seconds : seconds);
    this.#watches.push(watch);
    watch.refresh();
    return watch;
  }

  refresh() {
    return Promise.all(this.#watches.map((watch) => watch.refresh()));
  }

  /** Why what is shown is out of date, if it is. */
  get staleness() {
    return this.#watches.find((watch) => watch.error && watch.data !== undefined)?.error;
  }
}
