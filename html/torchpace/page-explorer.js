// The raw values of a case, as asv stores them, beside those of its siblings and of other machines.
"use strict";

// Opening a row changes the address without drawing anything, so the link is made on the way out.
function explorerLink(one) {
  const link = h("a", "Open in the explorer");
  const point = () => (link.href = pageAddress("explorer", { case: one.name, back: location.hash.slice(1) }));
  link.onpointerdown = link.onfocus = link.onclick = point;
  point();
  return link;
}

function rawValue(one, at) {
  return hasValue(one, at) ? one.values[at] * Math.exp(one.offsets[at] / FINE) : undefined;
}

function explorerPage(scope) {
  const { track, choices } = scope;
  const named = (own) => (choices.case ? own.name === choices.case : !choices.benchmark || own.benchmark === choices.benchmark);
  const one = track.cases.find((own) => own.values && named(own));
  const revisions = one ? revisionsOf(scope, [one]) : [];
  if (!revisions.length) return noSuchCase(scope);
  const elsewhere = SITE.tracks.filter((own) => own !== track).map((own) => [own, own.cases.find(({ name, values }) => values && name === one.name)]);
  const series = [
    ...elsewhere.filter(([, own]) => own).map(([where, own]) => ({ where, own, name: `On ${where.machine}${where.machine === track.machine ? `, ${where.environment}` : ""}` })),
    ...track.cases.filter((own) => own.values && own !== one && own.benchmark === one.benchmark).map((own) => ({ where: track, own, name: Object.values(own.params).join(", ") })),
  ];
  const drawn = series.filter(({ name }) => listIn("with").includes(shortKey(name)));
  const format = (value) => valueText(one, value);
  const points = revisions.map((at) => {
    const others = drawn.map(({ where, own }) => rawValue(own, where.revisions.findIndex(({ commit }) => commit === track.revisions[at].commit)));
    const [point, value] = [pointAt(scope, one, at), rawValue(one, at)];
    const texts = [format(value), point.carried, stateAt(track, one, at).caveat, ...drawn.map(({ name }, own) => others[own] !== undefined && `${name}: ${format(others[own])}`)];
    return { ...point, value, others, text: texts.filter(Boolean).join("; ") };
  });
  const box = (own) => {
    const [key, place] = [shortKey(own.name), drawn.indexOf(own)];
    const onchange = (event) => choose(toggled("with", key, event.target.checked));
    return h(`label.series.${place < 0 ? "" : `other-${place % COLOURS}`}`, h("input", { id: `with-${key}`, type: "checkbox", checked: place >= 0, onchange }), own.name);
  };
  const back = choices.back ? addressOf({ ...Object.fromEntries(new URLSearchParams(choices.back)), ...Object.fromEntries(KEPT.map((key) => [key, choices[key]])) }) : pageAddress("case", { case: one.name });
  return [
    h("h1", `Raw values of ${titleOf(one)}`),
    h("p.lead", h("code", { id: "case" }, one.name)),
    h("p", h("a", { href: back }, "Back to the conclusions"), ". These values have the machine's drift in them, so a step here may be none."),
    h("div.card", lineChart({ name: `Raw values of ${titleOf(one)}`, points, format, height: 260 })),
    series.length > 0 && section("series", "Draw beside it", gradually(h("div"), series, box, 20, "case")),
  ];
}
