// The way to the history of each model, operator and revision, and what was not run.
"use strict";

const HEAT_COLUMNS = 12;
const FEW_MODELS = 4;

function historyPage(scope) {
  return [h("h1", "History"), heatMap(scope), familySpeeds(scope), operatorTable(scope), revisionTable(scope), gaps(scope)];
}

// A row is a model, or a case once the filters leave few. A cell has the row's largest change.
function heatMap(scope) {
  const cases = scope.measured.filter((one) => one.kind !== "count");
  const changed = new Set(scope.changes.map((change) => change.after));
  const all = revisionsOf(scope, cases).slice(1).filter(scope.spans);
  const isLong = all.length > HEAT_COLUMNS && all.some((at) => changed.has(at));
  const revisions = all.filter((at) => !isLong || changed.has(at)).slice(-HEAT_COLUMNS);
  if (!revisions.length) return emptyNote(scope, "It takes two measured revisions to show a change.");
  const byModel = Map.groupBy(cases, (one) => `${one.family}\n${one.model}`);
  const rows = byModel.size < FEW_MODELS ? cases.map((one) => [one]) : [...byModel].sort(([one], [other]) => one.localeCompare(other)).map(([, own]) => own);
  const cell = (own, at) => {
    const changes = own.flatMap((one) => changesBetween(scope, one, at - 1, at)).filter((change) => CHANGED.includes(verdictOn(scope, change).verdict));
    const [change] = bySize(changes).sort((one, other) => (other.found.verdict === "slower") - (one.found.verdict === "slower"));
    if (change) {
      const one = scope.track.cases[change.case];
      const href = pageAddress("case", { case: one.name, open: shortKey(one.name + scope.label(at)) });
      const which = own.length > 1 && h("small", changes.length > 1 ? `largest of ${changes.length}` : methodText(one));
      const td = h("td", h("a", { href, title: `${titleOf(one)}, ${whenText(scope, change)}` }, verdictMark(scope, one, change.before, at, true), which));
      td.style.setProperty("--depth", `${Math.min(50, 14 + 60 * Math.abs(change.found.size))}%`);
      return td;
    }
    const steps = own.flatMap((one) => {
      const before = scope.line.revisions.findLast((earlier) => earlier < at && hasValue(one, earlier));
      return hasValue(one, at) && before !== undefined ? compared(scope.track, one, before, at) : [];
    });
    const open = steps.filter((found) => found.verdict !== "same");
    if (open.length) return h("td", own.length > 1 && `${open.length} `, open[0].verdict);
    return steps.some((found) => !found.unchanged) ? h("td", "same") : h("td.carried", steps.length > 0 && "unchanged");
  };
  const row = (own) => {
    const [{ family, model, params, name: first }] = own;
    const href = own.length > 1 ? pageAddress("history", { q: `${family} ${"model" in params ? `'${model}'` : model}` }) : pageAddress("case", { case: first });
    const name = byModel.size < FEW_MODELS ? caseLink(scope, own[0]) : [h("a", { href }, model), h("small", family)];
    return h("tr", h("th", { scope: "row" }, name), revisions.map((at) => cell(own, at)));
  };
  const head = headRow(["", ...revisions.map((at) => h("span", { title: revisionText(scope.track.revisions[at]) }, scope.label(at)))]);
  return section(
    "heat",
    "Models",
    h("p.hint", "Each revision against the one before. A cell has the row's largest regression, or else its largest gain.", isLong && " These are the last revisions up to To that changed a case."),
    gradually(h("tbody"), rows, row, 60, "row", (body) => scrolling("Heat map", h("table.heat", head, body))),
  );
}

// The mean log time of these cases on each revision. Each case carries on from where the mean
// stood when it was last measured, so one that comes or goes moves nothing.
function meanLevels(cases, revisions) {
  const [levels, last] = [new Map(), new Map()];
  let level = 0;
  for (const at of revisions) {
    const present = cases.filter((one) => one.values[at] > 0);
    const moved = present.filter((one) => last.has(one)).map((one) => levels.get(last.get(one)) + Math.log(one.values[at] / one.values[last.get(one)]));
    if (moved.length) level = moved.reduce((sum, own) => sum + own) / moved.length;
    if (present.length) levels.set(at, level);
    for (const one of present) last.set(one, at);
  }
  return levels;
}

function familySpeeds(scope) {
  const revisions = scope.line.revisions.filter((at) => scope.spans(at) || scope.spans(at + 1));
  const families = [...Map.groupBy(scope.measured.filter((one) => one.isSpeed), (one) => one.family)].flatMap(([name, cases]) => {
    const points = [...meanLevels(cases, revisions)].map(([at, level]) => ({ label: scope.label(at), value: 100 / Math.exp(level) }));
    return points.length > 1 ? [{ name, cases, points }] : [];
  });
  if (!families.length) return null;
  const span = spanOf(families.flatMap(({ points }) => points));
  const card = ({ name, cases, points }) =>
    h(
      "div.card",
      h("h3", name, h("span.index", digits(points.at(-1).value))),
      h("p.hint", `${plural(cases.length, "case")}; ${points[0].label} is 100${cases.every((one) => one.ties.some(Boolean)) ? "" : "; from raw times"}`),
      lineChart({ name: `Speed of ${name}`, points, format: (value) => digits(value), height: 140, span }),
    );
  return section("families", "Speed of each family", h("p.hint", "Higher is faster. It is the geometric mean of the family's timed cases, and no verdict."), gradually(h("div.cards"), families, card, 9, "graph"));
}

function operatorTable(scope) {
  const changesOf = changesByOperator(scope);
  const rows = scope.search.operators().map((name) => {
    const { findings, parts } = changesOf(name);
    const worst = findings.find((one) => one.size > 0 && !isGone(scope, one) && !isMostlyGone(one));
    return { name, worst, size: worst?.size ?? 0, count: findings.length, models: [...new Set(parts.map(({ change }) => scope.track.cases[change.case].model))] };
  });
  const cells = ({ name, worst, count, models }) => [
    h("span.name", operatorLink(name)),
    worst && [h("b.worse", amount(TIMED, worst.size)), h("small", whenText(scope, worst))],
    count || "",
    listed(models),
  ];
  rows.sort((one, other) => other.size - one.size || other.models.length - one.models.length);
  const titles = ["Operator", "Its largest regression that is still there", "Findings of the sweep", "Part of a change in"];
  return rows.length > 0 && section("operators", plural(rows.length, "operator"), stackedTable(titles, rows, cells, 8, "operator"), sweepsElsewhere(scope));
}

function revisionTable(scope) {
  const { track } = scope;
  const [changes, findings] = [scope.changes, scope.findings].map((all) => Map.groupBy(all, (one) => one.after));
  const cells = (at) => {
    const [revision, before] = [track.revisions[at], previousOf({ ...scope, to: at })];
    const counts = (items, verdictOf) => {
      const byVerdict = Map.groupBy(items ?? [], verdictOf);
      const from = Math.min(...(items ?? []).map((one) => one.before));
      const text = listed(CHANGED.filter((verdict) => byVerdict.has(verdict)).map((verdict) => `${byVerdict.get(verdict).length} ${TONES[verdict]}`));
      return text && h("a", { href: pageAddress("", { a: scope.label(from), b: revision.label, show: "all" }) }, text);
    };
    const facts = () => h("div.facts", stackedTable(["What", "Value"], [...factsAt(track, at)].filter(([, value]) => value !== null), (row) => row, 100, "row"));
    return [
      [h("b", revisionText(revision)), h("small", new Date(revision.date).toISOString().slice(0, 10)), disclosure("plain", revision.commit, "The machine, and all that was installed", facts)],
      scope.line.revisions.includes(at) ? counts(changes.get(at), (change) => wayOfChange(scope, change)) : "not run",
      ...(scope.swept.sweeps.length ? [counts(findings.get(at), (one) => (one.size > 0 ? "slower" : "faster"))] : []),
      before !== undefined && h("a", { href: pageAddress("compare", { a: scope.label(before), b: revision.label }) }, `From ${scope.label(before)}`),
    ];
  };
  const revisions = scope.revisions.filter(scope.spans).reverse();
  return section("revisions", plural(revisions.length, "revision"), stackedTable(["Revision", "Changes of cases", ...(scope.swept.sweeps.length ? ["Findings of the sweep"] : []), "Compare"], revisions, cells, 8, "revision"));
}

// Cases without a number, and numbers that come with a warning.
function gaps(scope) {
  const { track } = scope;
  const revisions = scope.line.revisions.filter((at) => scope.spans(at) || at === scope.from);
  const entries = scope.cases.flatMap((one) =>
    one.states.flatMap(([start, number], run) => {
      const state = track.states[number];
      const texts = state?.status === "ok" ? [state.caveat, ...state.notes].filter(Boolean) : state ? [`${state.status}: ${state.reason}`] : [];
      const own = texts.length ? revisions.filter((at) => at >= start && at < (one.states[run + 1]?.[0] ?? Infinity)) : [];
      return own.length ? texts.map((text) => ({ text, one, own })) : [];
    }));
  const reason = ([text, own]) => {
    const cases = [...Map.groupBy(own, ({ one }) => one)];
    const where = (some) => spansText(scope, revisions, some.flatMap((entry) => entry.own));
    const table = () => stackedTable(["Case", "Revisions"], cases, ([one, some]) => [caseLink(scope, one), where(some)], 20, "case");
    return disclosure("reason", text, [h("span", withCode(text)), h("small", `${plural(cases.length, "case")} · ${where(own)}`)], table);
  };
  const reasons = [...Map.groupBy(entries, ({ text }) => text)].sort(([one, its], [other, theirs]) => other.startsWith("failed") - one.startsWith("failed") || theirs.length - its.length);
  const absent = Object.entries(track.notRun).filter(([, values]) => values.length).map(([axis, values]) => h("li", `${axis}: ${listed(values)}`));
  return section(
    "gaps",
    "What was not run, failed or has a warning",
    absent.length > 0 && [h("p", `The suite has these too, and ${track.machine} has no number for them:`), h("ul", absent)],
    reasons.length ? gradually(h("div"), reasons, reason, 8, "reason") : h("p.hint", "Nothing failed, and no skip or warning was recorded."),
    lostCases(scope, scope.swept.sweeps.filter((sweep) => scope.spans(sweep.after))),
  );
}

// Such as "v1 to v3 and v7".
function spansText(scope, line, revisions) {
  const [wanted, spans] = [new Set(revisions), []];
  if (wanted.size > 1 && wanted.size === line.length) return "every revision";
  line.forEach((at, place) => {
    if (wanted.has(at) && wanted.has(line[place - 1])) spans.at(-1)[1] = at;
    else if (wanted.has(at)) spans.push([at]);
  });
  const texts = spans.map((span) => span.map(scope.label).join(" to "));
  return listed(texts.length > 4 ? [`${texts.length - 3} earlier times`, ...texts.slice(-3)] : texts);
}
