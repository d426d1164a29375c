// Graphs over revisions. A point has `label` and `value`, and may have `low`, `high`, `raw`,
// `marked`, `newMethod`, `carried` and `text`.
"use strict";

const MOST_DOTS = 60;
const LEAST_SPAN = 0.3; // of the values' size, or noise would fill the graph

function spanOf(points) {
  const values = points.map((point) => point.value);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const size = Math.max(Math.abs(least), Math.abs(most)) || 1;
  // One very wide band must not flatten the rest.
  const all = points.flatMap((point) => [point.low, point.high, point.raw, point.value]);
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
  const shapes = [
    points.map((point, at) =>
      point.marked && at
        ? svg("rect", { class: "step", x: x(at - 1), y: top, width: Math.max(2, x(at) - x(at - 1)), height: bottom - top })
        : null,
    ),
    points.map((point, at) => (point.newMethod && at ? svg("line", { class: "method", x1: x(at - 0.5), x2: x(at - 0.5), y1: top, y2: bottom }) : null)),
    svg("polygon", { class: "band", points: [...path("low"), ...path("high").reverse()].join(" ") }),
    svg("polyline", { class: "line", points: path("value").join(" ") }),
  ];
  return { x, y, shapes };
}

function sparkline(points) {
  const { shapes } = plotted(points, [2, 2, 110, 30], spanOf(points.map(({ raw, ...rest }) => rest)));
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
    readout.replaceChildren(h("b", point.label), ` ${point.text ?? format(point.value)}`);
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
    const dots = (key, r) =>
      points.map((point, at) => point[key] !== undefined && !point.carried && svg("circle", { class: key, cx: plot.x(at), cy: plot.y(point[key]), r }));
    cursor = svg("circle", { class: "cursor", r: 6 });
    const grid = ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: plot.y(tick), y2: plot.y(tick) }),
      svg("text", { x: left - 6, y: plot.y(tick) + 4, "text-anchor": "end" }, short(tick)),
    ]);
    canvas.replaceChildren();
    filled(canvas, {}, [grid, plot.shapes, points.filter((point) => !point.carried).length <= MOST_DOTS && [dots("raw", 3.5), dots("value", 2.5)], labels, cursor]);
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

function casePoints(scope, one, revisions, marked, asRate = false) {
  const shown = (value) => (one.kind === "scaling" ? 100 / value : asRate ? (one.batch ?? 1) / value : value);
  return revisions.map((at) => {
    const [value, width] = [one.values[at], Math.exp(one.halves[at] / FINE)];
    const [low, high] = [shown(value / width), shown(value * width)].sort((a, b) => a - b);
    const raw = one.drifts[at] ? shown(rawValue(one, at)) : undefined;
    return { label: scope.label(at), value: shown(value), low, high, raw, marked: at === marked, newMethod: one.newMethod?.includes(at), carried: carriedText(scope, one, at) };
  });
}

function caseChart(scope, one, revisions, marked, asRate = false) {
  const scaling = one.kind === "scaling";
  const format = (value) => (scaling ? `${digits(value)}%` : asRate ? `${digits(value)}/s` : valueText(one, value));
  const points = casePoints(scope, one, revisions, marked, asRate);
  for (const point of points) {
    const band = point.low < point.high ? ` (${format(point.low)} to ${format(point.high)})` : "";
    point.text = format(point.value) + band + (point.carried ? `; ${point.carried}` : point.raw === undefined ? "" : `; as measured ${format(point.raw)}`);
  }
  const kind = KINDS[asRate ? "rate" : one.kind];
  const better = kind.better ?? (asRate || one.higherIsBetter ? "higher is better" : "lower is better");
  const title = `${asRate ? `${one.batch ? "Samples" : "Calls"} a second` : kind.noun}, ${better}`;
  const tied = revisions.filter((at) => one.ties[at]).length;
  let legend = "Raw values, with asv's interval of their samples as the band.";
  if (tied) legend = "The line has the machine's drift taken out, and the band is its interval. Rings are the raw values.";
  if (tied && tied < revisions.length) legend += " Revisions that were not paired are raw.";
  if (points.slice(1).some((point) => point.newMethod)) legend += " At a dashed line the way of measuring changed, and raw values may step.";
  if (points.every((point) => point.low === point.high)) legend = "";
  if (points.some((point) => point.carried)) legend += " A commit without a dot can't affect this case, and was not measured.";
  return [h("h4", title), lineChart({ name: `${titleOf(one)}: ${title}`, points, format }), legend && h("p.hint", legend)];
}
