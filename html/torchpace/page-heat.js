// Model against revision.
"use strict";

const HEAT_COLUMNS = 14;
const HEAT_STEPS = [1.15, 1.5]; // the factors at which a cell darkens

function heatPage(scope) {
  const { base = "", kind = "time", family = "", until } = scope.choices;
  const ofKind = scope.measured.filter((one) => (kind === "memory" ? one.kind === kind : isSpeed(one)));
  const cases = ofKind.filter((one) => !family || one.family === family);
  const all = revisionsOf(scope, cases);
  const end = all.indexOf(revisionNamed(scope.track, until)) + 1 || all.length;
  const revisions = all.slice(Math.max(1, end - HEAT_COLUMNS), end);
  const words = KINDS[kind === "memory" ? "memory" : "time"];
  const models = [...Map.groupBy(cases, (one) => `${one.family}\n${one.model}`).values()];
  models.sort(([one], [other]) => one.family.localeCompare(other.family) || one.model.localeCompare(other.model));

  // Noise gets no colour.
  const movedBetween = (one, before, after, level) => {
    if (!hasValue(one, before) || !hasValue(one, after)) return false;
    const { verdict, way } = compared(scope.track, one, before, after);
    return verdict === null ? changesBetween(scope, one, before, after).some((change) => change.size * level > 0) : way * level > 0;
  };
  const row = (own) => {
    const { levels, raw } = meanLevels(own, all);
    const measured = [...levels.keys()];
    const href = (choices) => pageAddress("compare", { model: own[0].model, family: own[0].family, ...choices });
    const cell = (at) => {
      const place = measured.indexOf(at);
      if (place < 1) return h("td.none", place ? "no data" : "first");
      const before = measured[base === "first" ? 0 : place - 1];
      const level = meanChange(scope.track, own, before, at);
      if (level === undefined) return h("td.none", "no data");
      const sure = own.some((one) => movedBetween(one, before, at, level));
      const shade = sure && [1, ...HEAT_STEPS].filter((step) => Math.abs(level) > Math.log(step)).length;
      const [a, b] = [before, at].map(scope.label);
      const title = `${own[0].model}, ${b} against ${a}: ${signedPercent(level)}`;
      const link = h("a", { href: href({ a, b }), tabindex: -1, title, "aria-label": title }, signedPercent(level));
      return h(`td.${shade ? `${level > 0 ? "worse" : "better"}-${shade}` : "flat"}`, link);
    };
    return h(
      "tr",
      h("th", { scope: "row" }, h("a", { href: href({ a: scope.label(measured[0] ?? all[0]) }) }, own[0].model), h("small", own[0].family + (raw ? " · raw" : ""))),
      revisions.map(cell),
    );
  };
  const table = (body) => {
    const head = headRow(["Model", ...revisions.map(scope.label)]);
    return scrolling("Heat map", h("table.heat", { onkeydown: moveInGrid }, head, body));
  };
  const against = base === "first" ? "its first revision" : "the revision before";
  return [
    h("h1", "Model against revision"),
    h("p.lead", `The change in each model's ${words.noun.toLowerCase()} against ${against}, as a mean of its cases: + is ${words.more}, − is ${words.less}. A cell is bold and coloured if one of its cases did change; open it to see which.`),
    h(
      "div.controls",
      picker("Against", "base", [["", "The revision before"], ["first", "The first revision"]]),
      picker("Measure", "kind", [["", "Time"], ["memory", "Memory"]]),
      picker("Family", "family", [["", "All"], ...[...new Set(ofKind.map((one) => one.family))].map((name) => [name, name])]),
      all.length > HEAT_COLUMNS + 1 && revisionPicker(scope, "Up to", "until", all[end - 1], all.slice(1)),
    ),
    revisions.length
      ? gradually(h("tbody"), models, row, 80, "model", table)
      : withoutCases(scope) || emptyNote(cases.length ? "It takes two measured revisions to show a change." : `None of these cases measures ${words.noun.toLowerCase()}.`),
  ];
}

// Tab stops once a row. The arrow keys go from cell to cell.
function moveInGrid(event) {
  const by = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const cell = event.target.closest("td, th");
  if (!by || !cell || event.altKey) return;
  event.preventDefault();
  let [row, column] = [cell.parentElement.rowIndex, cell.cellIndex];
  let next;
  do {
    [row, column] = [row + by[0], column + by[1]];
    next = event.currentTarget.rows[row]?.cells[column];
  } while (next && !next.querySelector("a"));
  next?.querySelector("a").focus();
}
