// One look for every chart, in Plotly's terms.

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {number[]} x
 * @property {(number | null)[]} y
 * @property {string} colour The name of a variable of the theme.
 * @property {keyof typeof STYLES} style
 * @property {string[]} [notes] Shown in place of the values.
 */

/**
 * @typedef {object} Chart
 * @property {string} unit
 * @property {string} [across] What x is, unless it is a time in milliseconds.
 * @property {[number, number]} [span] Of x.
 * @property {Series[]} series
 * @property {{at: number, label: string, colour: string, isBelow?: boolean}[]} [levels] Lines across.
 * @property {{from: number, to: number, label?: string, colour: string}[]} [stretches] Of time. One of no length is a line.
 */

/** In pixels. */
const [LEGEND_ENTRY, LEGEND_ROW] = [140, 24];

/** @satisfies {Record<string, (colour: string) => Partial<import("plotly.js").PlotData>>} */
const STYLES = {
  line: (color) => ({ mode: "lines", line: { color, width: 2 } }),
  dashed: (color) => ({ mode: "lines", line: { color, width: 2, dash: "dash" } }),
  steps: (color) => ({ mode: "lines", line: { color, width: 1.5, shape: "hv" } }),
  dottedSteps: (color) => ({ mode: "lines", line: { color, width: 1.5, shape: "hv", dash: "dot" } }),
  area: (color) => ({
    mode: "lines",
    line: { color, width: 2, shape: "hv" },
    fill: "tozeroy",
    fillcolor: faint(color),
  }),
  edge: (color) => ({ mode: "lines", line: { color, width: 0 }, showlegend: false }),
  /** Down to the edge before it. */
  band: (color) => ({ mode: "lines", line: { color, width: 0 }, fill: "tonexty", fillcolor: faint(color) }),
  bars: (color) => ({ type: "bar", marker: { color } }),
  diamonds: (color) => ({ mode: "markers", marker: { color, size: 11, symbol: "diamond" }, cliponaxis: false }),
  dots: (color) => ({ mode: "markers", marker: { color, size: 9 }, cliponaxis: false }),
};

/** @type {(colour: string) => string} */
const faint = (colour) => colour.replace("rgb(", "rgba(").replace(")", ", 0.14)");

/** @type {(variable: string) => string} Plotly has to be given real colours. */
function resolve(variable) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** @type {(text: string) => string} Plotly reads tags and links in its labels. */
const inert = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** @type {(time: number) => string} Plotly knows no time zones, so it gets the local time. */
export const onAxis = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);

/** @type {(chart: Chart, width: number, height: number) => {data: import("plotly.js").Data[], layout: Partial<import("plotly.js").Layout>}} */
export function figure({ unit, across, span, series, levels = [], stretches = [] }, width, height) {
  const [text, muted, grid, surface] = ["text", "muted", "border", "surface"].map(resolve);
  const place = (/** @type {number} */ x) => (across ? x : onAxis(x));
  const highest = [...series.flatMap((it) => it.y), ...levels.map((it) => it.at)].reduce(
    (a, b) => Math.max(a ?? 0, b ?? 0),
    0,
  );
  const data = series.map(({ name, x, y, colour, style, notes }) => ({
    name: inert(name),
    x: x.map(place),
    y,
    hovertext: notes?.map(inert),
    hovertemplate: notes ? "%{hovertext}" : `%{y:,.2~f}${unit === "%" ? "" : " "}${unit}`,
    ...STYLES[style](resolve(colour)),
  }));
  const label = { showarrow: false, bgcolor: surface, font: { size: 11, color: muted } };
  // Plotly's own margin for a legend does not follow a change of width.
  const legendRows = series.length > 1 ? Math.ceil((series.length * LEGEND_ENTRY) / width) : 0;
  const axis = { fixedrange: true, automargin: true, zeroline: false, linecolor: grid, gridcolor: grid };
  /** @type {Partial<import("plotly.js").Layout>} */
  const layout = {
    width,
    height,
    margin: { l: 8, r: 12, t: 8 + legendRows * LEGEND_ROW, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: muted },
    // What the user has hidden stays hidden.
    uirevision: "kept",
    dragmode: false,
    bargap: 0.15,
    barmode: "overlay",
    hovermode: "x unified",
    hoverlabel: { bgcolor: surface, bordercolor: grid, font: { color: text } },
    showlegend: series.length > 1,
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", traceorder: "normal" },
    xaxis: {
      ...axis,
      type: across ? "linear" : "date",
      title: { text: across ?? "", standoff: 8 },
      range: span?.map(place),
      hoverformat: across ? "d" : "%-d %b %Y, %H:%M:%S",
      tickformat: across ? ",d" : undefined,
      dtick: across && span && span[1] - span[0] < 12 ? 1 : undefined,
      showgrid: false,
      showline: true,
      tickangle: 0,
      nticks: Math.ceil(width / 110),
      spikecolor: muted,
      spikethickness: -2,
    },
    yaxis: {
      ...axis,
      title: { text: unit === "%" ? "Percent" : unit, standoff: 8 },
      range: [0, (highest || 1) * 1.12],
      tickformat: ",~r",
    },
    shapes: [
      ...levels.map(
        ({ at, colour }) =>
          /** @type {const} */ ({
            type: "line",
            xref: "paper",
            x0: 0,
            x1: 1,
            y0: at,
            y1: at,
            line: { color: resolve(colour), width: 1, dash: "dash" },
          }),
      ),
      ...stretches.map(
        ({ from, to, colour }) =>
          /** @type {const} */ ({
            type: "rect",
            yref: "paper",
            layer: "below",
            x0: place(from),
            x1: place(to),
            y0: 0,
            y1: 1,
            fillcolor: faint(resolve(colour)),
            line: { color: resolve(colour), width: from === to ? 1.5 : 0 },
          }),
      ),
    ],
    annotations: [
      ...levels.map(
        ({ at, label: words, isBelow }) =>
          /** @type {const} */ ({
            ...label,
            text: inert(words),
            xref: "paper",
            x: 1,
            xanchor: "right",
            y: at,
            yanchor: isBelow ? "top" : "bottom",
          }),
      ),
      ...stretches
        .filter((it) => it.label)
        .map(
          ({ from, label: words = "" }) =>
            /** @type {const} */ ({
              ...label,
              text: inert(words),
              x: place(from),
              xanchor: "left",
              yref: "paper",
              y: 1,
              yanchor: "top",
            }),
        ),
    ],
  };
  return { data, layout };
}
