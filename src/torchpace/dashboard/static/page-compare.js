// Any two revisions or branches side by side.
"use strict";

function comparePage(scope) {
  const { track, choices } = scope;
  const line = scope.line.revisions;
  const unknown = [choices.a, choices.b].filter((name) => name && revisionNamed(track, name) === undefined);
  const after = revisionNamed(track, choices.b) ?? line.at(-1);
  const before = revisionNamed(track, choices.a) ?? line.findLast((at) => at < after) ?? line[0];
  const names = [[choices.a, before], [choices.b, after]].map(([name, at]) => (Object.hasOwn(track.heads, name) ? name : scope.label(at)));
  const options = [
    ...track.revisions.map((revision) => [revision.label, revision.label]).reverse(),
    ...Object.entries(track.heads).map(([name, at]) => [name, `${name} (branch, at ${scope.label(at)})`]),
  ];
  const cases = scope.cases.filter((one) => ["model", "family"].every((key) => !choices[key] || one[key] === choices[key]));
  const head = [
    h("h1", `${names[1]} against ${names[0]}`),
    unknown.length > 0 && h("p.empty", `${track.machine} has no result for ${listed(unknown)}, so another revision is shown.`),
    h(
      "div.controls",
      picker("Before", "a", options, names[0]),
      picker("After", "b", options, names[1]),
      picker("Model", "model", [["", "All"], ...[...new Set(scope.measured.map((one) => one.model))].sort().map((name) => [name, name])], undefined, ["family"]),
    ),
  ];
  if (before === after) return [head, h("p.empty", "Both are one revision. Choose another for one of them.")];

  const rows = cases.flatMap((one) => comparisonRow(scope, one, before, after));
  if (!rows.length) return [head, emptyNote("No case has a number on either.")];
  rows.sort((one, other) => one.rank - other.rank || other.size - one.size);
  const tally = [...Map.groupBy(rows, (row) => row.word)].map(([word, own]) => `${own.length} ${word}`);
  const times = cases.filter((one) => isSpeed(one) && hasValue(one, before) && hasValue(one, after));
  const level = meanLevels(times, [before, after]).levels.get(after);
  const facts = factChanges(track, before, after);
  const source = SITE.upstream && sourceAddress(scope, Math.min(before, after), Math.max(before, after));
  return [
    head,
    h("p.lead", `${listed(tally)}.`, level !== undefined && ` On average a call takes ${meanText(level)}.`),
    stackedTable(["Case", names[0], names[1], "Ratio", "Verdict"], rows, (row) => row.cells(), 60, "case"),
    h("p.hint", "The ratio is after over before, with its interval. Paired times have the machine's drift taken out. Revisions that never took turns are compared through others that did, which widens it. Not paired means raw values, and no verdict. This measures the two against each other:"),
    commandBox(commandText(track, "compare", scope.label(before), scope.label(after))),
    facts.length > 0 && h("section", h("h2", "What else differs"), factTable(facts)),
    source && h("p.links", h("a", { href: source, rel: "noreferrer" }, "Upstream changes")),
  ];
}

function comparisonRow(scope, one, before, after) {
  const ends = [before, after];
  if (!ends.some((at) => hasValue(one, at))) return [];
  if (!ends.every((at) => hasValue(one, at))) {
    const missing = ends.find((at) => !hasValue(one, at));
    const state = stateAt(scope.track, one, missing);
    const word = state?.status ?? "not run";
    const values = ends.map((at) => (at === missing ? "" : valueText(one, one.values[at])));
    const cells = () => [caseLink(scope, one), ...values, "", [`${word} in ${scope.label(missing)}`, h("small", state?.reason)]];
    return [{ rank: word === "failed" ? 1 : 6, size: 0, word, cells }];
  }
  const { values, verdict, ratio, low, high } = compared(one, before, after);
  const size = ratio ? Math.log(ratio) : values[1] - values[0];
  const changed = verdict === "slower" || verdict === "faster";
  const way = changed && one.kind !== "count" ? (isWorse(one, size) ? "worse" : "better") : "";
  const word = changed ? wayOf(one, size) : (verdict ?? "not paired");
  const rank = { worse: 0, better: 2 }[way] ?? { unsure: 4, same: 5 }[verdict] ?? 3;
  const upright = (value) => (one.kind === "scaling" ? 1 / value : value);
  const cells = () => [
    caseLink(scope, one),
    ...values.map((value) => valueText(one, value, [low, high])),
    ratio && [factor(upright(ratio)), low && h("small", rangeText(...[low, high].map(upright).sort((a, b) => a - b)))],
    [h(way ? `b.${way}` : "span", word), outputDiffers(one, before, after) && h("small", "output differs")],
  ];
  return [{ rank, size: Math.abs(size), word, cells }];
}
