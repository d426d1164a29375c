// Any two revisions or branches side by side.
"use strict";

const UNJUDGED = "not judged";

function comparePage(scope) {
  const { track, choices } = scope;
  const line = scope.line.revisions;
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
    h(
      "div.controls",
      picker("Before", "a", options, names[0], { b: names[1] }),
      h("button", { id: "swap", type: "button", onclick: () => choose({ a: names[1], b: names[0] }) }, "Swap"),
      picker("After", "b", options, names[1], { a: names[0] }),
      picker("Model", "model", [["", "All"], ...[...new Set(scope.measured.map((one) => one.model))].sort().map((name) => [name, name])], undefined, { family: "" }),
    ),
  ];
  if (before === after) return [head, h("p.empty", "Both are one revision. Choose another for one of them.")];

  const isSwept = (at) => scope.swept.sweeps.some((sweep) => sweep.before === at || sweep.after === at);
  const onlySwept = [before, after].filter((at) => isSwept(at) && !track.cases.some((one) => stateAt(track, one, at)));
  if (onlySwept.length) {
    const link = h("a", { href: pageAddress("upgrade", { a: names[0], b: names[1] }) }, "See its findings");
    return [head, h("p.empty", `Only the sweep has measured ${listed(onlySwept.map(scope.label))}. `, link, ".")];
  }

  const rows = cases.flatMap((one) => comparisonRow(scope, one, before, after));
  if (!rows.length) return [head, withoutCases(scope) || emptyNote("No case has a number on either.")];
  rows.sort((one, other) => one.rank - other.rank || other.size - one.size);
  const tally = [...Map.groupBy(rows, (row) => row.word)].map(([word, own]) => `${own.length} ${word}`);
  const level = meanChange(track, cases.filter(isSpeed), before, after);
  const facts = factChanges(track, before, after);
  const source = SITE.upstream && sourceAddress(scope, Math.min(before, after), Math.max(before, after));
  return [
    head,
    h("p.lead", `${listed(tally)}.`, level !== undefined && ` On average a call takes ${meanText(level)}.`),
    stackedTable(["Case", names[0], names[1], "Ratio", "Verdict"], rows, (row) => row.cells(), 60, "case"),
    rows.some((row) => row.differs && !row.differs.text) && h("p.hint", DIFFERS),
    rows.some((row) => row.word === UNJUDGED) && [
      h("p.hint", "In a history as long as this, not every two revisions are judged in advance. This does it from the stored pairs:"),
      commandBox(["asv", "compare", scope.label(before), scope.label(after), "-m", track.machine].map(shellWord).join(" ")),
    ],
    h("p.hint", "The ratio is after over before, with its interval. Paired times have the machine's drift taken out. Revisions that never took turns are compared through others that did, which widens it. Not paired means raw values, and no verdict. Perhaps means that the history has a step between the two. This measures the two against each other:"),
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
  const found = compared(scope.track, one, before, after);
  const { values, verdict, ratio, way } = found;
  const different = way && isDifferent(one, way, before, after) && "different";
  const tone = different || (way && one.kind !== "count" ? (isWorse(one, way) ? "worse" : "better") : "");
  const word = different || (way ? verdict.replace(/slower|faster/, wayOf(one, way)) : (verdict ?? UNJUDGED));
  const between = verdict === null ? changesBetween(scope, one, before, after) : [];
  const rank = { worse: 0, different: 1, better: 2 }[tone] ?? { unsure: 4, same: 5 }[verdict] ?? (way || between.length ? 3 : 4);
  const differs = outputDiffers(one, before, after);
  const upright = one.kind === "scaling" ? reversed(found) : found;
  const [figure, range] = upright.low ? ratioParts(upright) : [ratio && factor(upright.ratio)];
  const cells = () => [
    caseLink(scope, one),
    ...values.map((value) => valueText(one, value)),
    [figure, range && h("small", range)],
    [
      h(tone ? `b.${tone}` : "span", word),
      between.slice(0, 3).map((change) => h("small", `${changeAmount(one, change)} ${whenText(scope, [change])}`)),
      differs && h("small", ["output differs", differs.text].filter(Boolean).join(": ")),
    ],
  ];
  return [{ rank, size: ratio ? Math.abs(Math.log(ratio)) : Math.abs(way), word, differs, cells }];
}
