// Graphs over revisions. A point has `label` and `value`, and may have `low`, `high`, `marked`,
// `newMethod`, `carried`, `text`, and the values of `others` that are drawn beside it.
"use strict";

const MOST_DOTS = 80;
const COLOURS = 5;
const LEAST_SPAN = 0.3; // of the values' size, or noise would fill the graph

function spanOf(points) {
  const values = points.flatMap((point) => [point.value, ...(point.others ?? [])]).filter(Number.isFinite);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const size = Math.max(Math.abs(least), Math.abs(most)) || 1;
  // One very wide band must not flatten the rest.
  const all = [...values, ...points.flatMap((point) => [point.low, point.high])];
  const near = all.filter((value) => value >= least - size && value <= most + size);
  const [low, high] = [Math.min(...near), Math.max(...near)];
  const pad = Math.max((high - low) * 0.08, (LEAST_SPAN * size - (high - low)) / 2);
  return [low >= 0 ? Math.max(0, low - pad) : low - pad, high + pad];
}

function ticksOf([low, high]) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = power * [1, 2, 5, 10].find((multiple) => (high - low) / (power * multiple) <= 5);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

function plotted(points, [left, top, right, bottom], [low, high]) {
  const x = (at) => left + (right - left) * (points.length > 1 ? at / (points.length - 1) : 0.5);
  const y = (value) => bottom - ((bottom - top) * (Math.min(high, Math.max(low, value)) - low)) / (high - low);
  const path = (key) => points.map((point, at) => `${x(at).toFixed(1)},${y(point[key] ?? point.value).toFixed(1)}`);
  const line = (name, value) => svg("polyline", { class: name, points: points.flatMap((point, at) => (Number.isFinite(value(point)) ? `${x(at)},${y(value(point))}` : [])).join(" ") });
  const stretches = (carried) => path("value").map((end, at, all) => (at && Boolean(points[at].carried) === carried ? `M${all[at - 1]}L${end}` : "")).join("").replace(/L([\d.,]+)M\1/g, "L$1");
  const shapes = [
    points.map((point, at) =>
      point.marked && at
        ? svg("rect", { class: "step", x: x(at - 1), y: top, width: Math.max(2, x(at) - x(at - 1)), height: bottom - top })
        : null,
    ),
    points.map((point, at) => (point.newMethod && at ? svg("line", { class: "method", x1: x(at - 0.5), x2: x(at - 0.5), y1: top, y2: bottom }) : null)),
    svg("polygon", { class: "band", points: [...path("low"), ...path("high").reverse()].join(" ") }),
    points[0].others?.map((_, own) => line(`line other-${own % COLOURS}`, (point) => point.others[own])),
    svg("path", { class: "line", d: stretches(false) }),
    points.some((point) => point.carried) && svg("path", { class: "carried", d: stretches(true) }),
  ];
  return { x, y, shapes };
}

function sparkline(points) {
  const { shapes } = plotted(points, [2, 2, 110, 30], spanOf(points));
  return svg("svg", { class: "spark", viewBox: "0 0 112 32", "aria-hidden": "true" }, shapes);
}

// The pointer and the arrow keys move a cursor, whose point is read out below the graph.
function lineChart({ name, points, format, height = 220, span = spanOf(points) }) {
  const readout = h("figcaption", { "aria-live": "polite" });
  const canvas = svg("svg", { class: "chart", height, tabindex: 0, role: "img", "aria-label": `${name}. The arrow keys move along it.` });
  const marked = points.findIndex((point) => point.marked);
  let [current, plot, cursor] = [marked < 0 ? points.length - 1 : marked, null, null];

  function moveTo(at) {
    current = Math.max(0, Math.min(points.length - 1, at));
    const point = points[current];
    readout.replaceChildren(h("b", point.label), ` ${point.text ?? format(point.value)}`, h("small", point.subject));
    cursor?.setAttribute("cx", plot.x(current));
    cursor?.setAttribute("cy", plot.y(point.value));
  }

  function draw(width) {
    const ticks = ticksOf(span);
    const short = (tick) => format(tick).replace(/(\.\d*?)0+\b/, "$1").replace(/\.(?!\d)/, "");
    const left = 12 + 7 * Math.max(...ticks.map((tick) => short(tick).length));
    const labelWidth = 14 + 7 * Math.max(...points.map((point) => point.label.length));
    const [right, bottom] = [width - 8, height - 24];
    plot = plotted(points, [left + 6, 8, right, bottom], span);
    // From the newest back, as many labels as fit.
    let free = Infinity;
    const labels = [...points.keys()].reverse().flatMap((at) => {
      const centre = Math.min(plot.x(at), width - labelWidth / 2 + 7);
      if (centre + labelWidth / 2 > free || centre < labelWidth / 2 - 7) return [];
      free = centre - labelWidth / 2;
      return svg("text", { x: centre, y: height - 6, "text-anchor": "middle" }, points[at].label);
    });
    const dots = points.flatMap((point, at) => (point.carried ? [] : svg("circle", { class: "value", cx: plot.x(at), cy: plot.y(point.value), r: 3 })));
    cursor = svg("circle", { class: "cursor", r: 6 });
    const grid = ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: plot.y(tick), y2: plot.y(tick) }),
      svg("text", { x: left - 6, y: plot.y(tick) + 4, "text-anchor": "end" }, short(tick)),
    ]);
    canvas.replaceChildren();
    filled(canvas, {}, [grid, plot.shapes, dots.length <= MOST_DOTS && dots, labels, cursor]);
    moveTo(current);
  }

  canvas.onpointermove = canvas.onpointerdown = (event) => {
    const [first, last] = [plot.x(0), plot.x(points.length - 1)];
    const share = (event.clientX - canvas.getBoundingClientRect().left - first) / (last - first || 1);
    moveTo(Math.round(share * (points.length - 1)));
  };
  canvas.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!by || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    moveTo(current + by);
  });
  const figure = h("figure", canvas, readout);
  new ResizeObserver(([entry]) => entry.contentRect.width && draw(entry.contentRect.width)).observe(canvas);
  moveTo(current);
  return figure;
}

function pointAt(scope, one, at) {
  const revision = scope.track.revisions[at];
  const subject = revisionText(revision).slice(revision.label.length);
  return { label: revision.label, subject, newMethod: one.newMethod?.includes(at), carried: carriedText(scope, one, at) };
}

function casePoints(scope, one, revisions, marked, asRate = false) {
  const shown = (value) => (one.kind === "scaling" ? 100 / value : asRate ? (one.batch ?? 1) / value : value);
  return revisions.map((at) => {
    const [value, first] = [one.values[at], one.values[one.ties.indexOf(one.ties[at])]];
    const error = one.drifts && one.ties[at] ? SITE.sizeError * Math.abs(Math.log(value / first)) : 0;
    const width = Math.exp(one.halves[at] / FINE + error);
    const [low, high] = [shown(value / width), shown(value * width)].sort((a, b) => a - b);
    return { ...pointAt(scope, one, at), value: shown(value), low, high, marked: at === marked };
  });
}

function caseChart(scope, one, revisions, marked, asRate = false) {
  const format = (value) => (one.kind === "scaling" ? `${digits(value)}%` : asRate ? `${digits(value)}/s` : valueText(one, value));
  const points = casePoints(scope, one, revisions, marked, asRate);
  const caveats = revisions.map((at) => stateAt(scope.track, one, at).caveat);
  points.forEach((point, place) => {
    const band = point.low < point.high ? ` (${format(point.low)} to ${format(point.high)})` : "";
    point.text = [(asRate ? format(point.value) : valueAt(scope, one, revisions[place])) + band, point.carried, caveats[place]].filter(Boolean).join("; ");
  });
  const kind = KINDS[asRate ? "rate" : one.kind];
  const better = kind.better ?? (asRate || one.higherIsBetter ? "higher is better" : "lower is better");
  const title = `${asRate ? `${one.batch ? "Samples" : "Calls"} a second` : kind.noun}, ${better}`;
  const tied = revisions.filter((at) => one.ties[at]).length;
  const legend = [
    points.some((point) => point.low < point.high) && (tied ? "The line has the machine's drift taken out, and the band is its interval against the first revision." : "Raw values, with asv's interval as the band."),
    tied > 0 && tied < revisions.length && "Revisions that were not paired are raw.",
    points.slice(1).some((point) => point.newMethod) && "At an upright line the way of measuring changed.",
    points.some((point) => point.carried) && "A dot is a measurement. Where the line is dotted, no commit can affect this case, and its value is carried over.",
  ];
  return [h("h4", title), lineChart({ name: `${titleOf(one)}: ${title}`, points, format }), h("p.hint", legend.filter(Boolean).join(" "))];
}
