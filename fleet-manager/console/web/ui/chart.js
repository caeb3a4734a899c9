// Charts by Plotly, which is loaded when the first one is shown. The arrow keys read out what hovering shows.

import { h, render } from "../core/dom.js";
import { moment, precise } from "../core/format.js";
import { isDark } from "../core/theme.js";
import { figure, onAxis } from "./figure.js";
import { empty, loading } from "./parts.js";

/** @type {Promise<unknown> | undefined} */
let library;

function loadLibrary() {
  library ??= new Promise((onload, onerror) => {
    document.head.append(
      Object.assign(document.createElement("script"), { src: "console/plotly.js", onload, onerror }),
    );
  }).catch((error) => {
    library = undefined;
    throw error;
  });
  return library;
}

const plotly = () => /** @type {ChartLibrary} */ (Reflect.get(window, "Plotly"));

class ChartElement extends HTMLElement {
  /** @type {import("./figure.js").Chart | undefined} */
  #chart;
  #plot = document.createElement("div");
  #status = document.createElement("div");
  #readout = Object.assign(document.createElement("p"), { className: "unseen", ariaLive: "polite" });
  #sizes = new ResizeObserver(() => this.#draw());
  #drawn = "";
  /** @type {number | undefined} The x that the keys have got to. */
  #cursor;

  connectedCallback() {
    this.replaceChildren(this.#status, this.#plot, this.#readout);
    render(this.#status, loading());
    this.#sizes.observe(this);
    this.onkeydown = (event) => this.#move(event);
    this.onblur = () => {
      this.#cursor = undefined;
      if (this.#drawn) plotly().Fx.unhover(this.#plot);
    };
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    if (this.#drawn) plotly().purge(this.#plot);
  }

  /** @param {import("./figure.js").Chart} chart */
  set chart(chart) {
    this.#chart = chart;
    this.#draw();
  }

  async #draw() {
    try {
      await loadLibrary();
    } catch {
      return render(this.#status, empty("The chart cannot be drawn", "Its script did not load. Trying again."));
    }
    const [width, height] = [this.clientWidth, this.clientHeight];
    const wanted = JSON.stringify([this.#chart, width, isDark()]);
    if (!this.#chart || !width || wanted === this.#drawn) return;
    this.#drawn = wanted;
    const { data, layout } = figure(this.#chart, width, height);
    render(this.#status, []);
    await plotly().react(this.#plot, data, layout, { displayModeBar: false, showTips: false });
    this.#hover();
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const chart = this.#chart;
    if (!chart || !this.#drawn) return;
    const xs = [...new Set(chart.series.flatMap((it) => it.x))].sort((a, b) => a - b);
    const at = xs.indexOf(this.#cursor ?? Number.NaN);
    const last = xs.length - 1;
    const from = at < 0 ? xs.length : at;
    const to = {
      ArrowLeft: from - 1,
      ArrowRight: from + 1,
      PageUp: from - 10,
      PageDown: from + 10,
      Home: 0,
      End: last,
    }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    const x = xs[Math.max(0, Math.min(to, last))] ?? 0;
    const values = chart.series.flatMap(({ name, x: all, y, notes }) => {
      const value = y[all.indexOf(x)];
      return value == null ? [] : `${name} ${notes?.[all.indexOf(x)] ?? `${precise(value)} ${chart.unit}`}`;
    });
    this.#readout.textContent = `${chart.across ? x : moment(x)}: ${values.join(", ")}`;
    this.#cursor = x;
    this.#hover();
  }

  #hover() {
    if (this.#cursor === undefined || !this.#chart || !this.isConnected) return;
    const xval = this.#chart.across ? this.#cursor : Date.parse(`${onAxis(this.#cursor)}Z`);
    plotly().Fx.hover(this.#plot, { xval }, "xy");
  }
}
customElements.define("tidepool-chart", ChartElement);

/** @type {(description: string, chart: import("./figure.js").Chart) => View} */
export function chart(description, chart) {
  return h("tidepool-chart", {
    chart,
    tabindex: 0,
    role: "application",
    "aria-label": `${description}. The arrow keys read its values.`,
  });
}
