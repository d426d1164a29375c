// What a move from one revision to a later one brings: in the models, and in operators by themselves.
"use strict";

function upgradePage(scope) {
  const { track, choices } = scope;
  const swept = scope.swept.sweeps.flatMap((sweep) => [sweep.before, sweep.after]);
  const known = [...new Set([...scope.line.revisions, ...swept])].sort((a, b) => a - b);
  const title = h("h1", "Should I upgrade?");
  if (known.length < 2) return [title, h("p.empty", "It takes two measured revisions to tell.")];
  const later = revisionNamed(track, choices.b) ?? known.at(-1);
  const earlier = revisionNamed(track, choices.a) ?? known.findLast((at) => at < later) ?? known[1];
  const [from, to] = [Math.min(earlier, later), Math.max(earlier, later)];
  const pickers = h("div.controls", revisionPicker(scope, "From", "a", from, known, { b: scope.label(to) }), revisionPicker(scope, "To", "b", to, known, { a: scope.label(from) }));
  if (from === to) return [title, pickers, h("p.empty", "Both are one revision. Choose another for one of them.")];

  const models = upgradedCases(scope, from, to);
  const operators = upgradedOperators(scope, from, to);
  return [
    h("h1", `Should I upgrade from ${scope.label(from)} to ${scope.label(to)}?`),
    pickers,
    !models && !operators && (withoutCases(scope) || emptyNote("No case has a number on two revisions in this range.")),
    models && h("p.answer", models.summary),
    operators?.summary,
    models?.sections,
    operators?.sections,
    h("h2", "For your own model"),
    h("p.hint", "Another model or machine may fare otherwise. In your project, this measures it:"),
    commandBox(SITE.upstream
      ? ["torchpace compare", SITE.project === "torch" ? "--torch" : `--package ${shellWord(SITE.project)}`, ...[from, to].map((at) => shellWord(scope.label(at).replace(/^v/, ""))), "-- python train.py"].join(" ")
      : commandText(track, "compare", scope.label(from), scope.label(to))),
    h("p.hint", INSTALL),
  ];
}

// A sweep that reaches past an end counts whole.
function upgradedOperators(scope, from, to) {
  const sweeps = scope.swept.sweeps.filter((sweep) => sweep.after > from && sweep.before < to);
  if (!sweeps.length) return null;
  const range = [from, sweeps.at(-1).after];
  const isWithin = (one) => one.after > range[0] && one.after <= range[1];
  const lastingOf = (findings) => findings.filter((one) => isWithin(one) && brings(one, range));
  const lasting = lastingOf(scope.findings);
  const hidden = lastingOf(scope.swept.findings).length - lasting.length;
  const [slower, faster] = [1, -1].map((way) => lasting.filter((one) => one.size * way > 0));
  const passing = scope.findings.filter((one) =>
    isWithin(one) && one.size > 0 && one.fate === "undone" && one.nowSince <= range[1] && brings(one, [from, one.after]));
  const spans = [];
  for (const { before, after } of sweeps) {
    if (spans.at(-1)?.[1] === before) spans.at(-1)[1] = after;
    else spans.push([before, after]);
  }
  const where = listed(spans.map((ends) => `from ${ends.map(scope.label).join(" to ")}`));
  const counted = (verdict) => sweeps.reduce((sum, sweep) => sum + (sweep.verdicts[verdict] ?? 0), 0);
  const open = [["unsure", "could not be settled"], ["failed", "failed"]].filter(([verdict]) => counted(verdict));
  const summary = [
    h(
      "p.answer",
      `The sweep ${where} has ${plural(slower.length, "finding")} of slower operators and ${faster.length} of faster ones.`,
      open.length > 0 && ` Of its comparisons, ${listed(open.map(([verdict, word]) => `${NUMBER.format(counted(verdict))} ${word}`))}.`,
    ),
    hidden > 0 && emptyNote(`The filters leave out ${plural(hidden, "finding")}.`),
  ];
  const section = (heading, findings, move) => findings.length > 0 && h("section", h("h2", heading), findingList(scope, findings, move));
  const sections = [
    section("Operators that get slower", slower, range),
    lostCases(scope, "Operators that failed or were lost on the way", sweeps),
    section("Operators that get faster", faster, range),
    section("Slower in between, and mended by then", passing),
  ];
  return { summary, sections };
}

// Where an end has only a sweep, the nearest revisions around the two stand in.
function upgradedCases(scope, from, to) {
  const measured = revisionsOf(scope, scope.measured);
  const [before, after] = [measured.findLast((at) => at <= from) ?? measured[0], measured.find((at) => at >= to) ?? measured.at(-1)];
  const both = scope.measured.filter((one) => one.kind !== "count" && hasValue(one, before) && hasValue(one, after));
  if (!(before < after) || !both.length) return null;
  const rows = both.map((one) => {
    const found = compared(scope.track, one, before, after);
    const changes = changesBetween(scope, one, before, after);
    const lasting = changes.filter((change) => change.undoneAt === null || change.undoneAt > after);
    const way = found.verdict === null ? Math.sign(lasting.reduce((sum, change) => sum + change.size, 0)) : found.way;
    return { one, ...found, way, changes, size: found.ratio ? Math.log(found.ratio) : way };
  });
  const [worse, better] = [true, false].map((bad) => bySize(rows.filter(({ one, way }) => way && isWorse(one, way) === bad)));
  const broken = scope.measured.filter((one) => hasValue(one, before) && stateAt(scope.track, one, after) && !hasValue(one, after));
  const same = rows.filter((row) => row.verdict === "same").length;
  const open = rows.length - worse.length - better.length - same;
  const level = meanChange(scope.track, both.filter(isSpeed), before, after);
  const counts = [`${worse.length} worse`, `${better.length} better`, `${same} the same`, open > 0 && `${open} not settled`];
  const summary = [
    (before !== from || after !== to) && `The suite's cases were measured on ${scope.label(before)} and ${scope.label(after)}, which stand in. `,
    `Of ${plural(rows.length, "case")}: ${listed(counts.filter(Boolean))}.`,
    broken.length > 0 && ` ${plural(broken.length, "case")} no longer ${broken.length === 1 ? "runs" : "run"}.`,
    level !== undefined && ` On average a call takes ${meanText(level)}.`,
  ];
  const table = (heading, own) =>
    own.length > 0 && h("section", h("h2", heading), stackedTable(["Case", "Change", "Began", "Through"], own, (row) => upgradeCells(scope, row, before, after), 12, "case"));
  const brokenCells = (one) => [caseLink(scope, one), stateAt(scope.track, one, after).reason];
  const sections = [
    table("What gets worse", worse),
    broken.length > 0 && h("section", h("h2", "What no longer runs"), stackedTable(["Case", "Why"], broken, brokenCells, 6, "case")),
    table("What gets better", better),
    h("p.links", h("a", { href: pageAddress("compare", { a: scope.label(before), b: scope.label(after) }) }, "Every case, side by side")),
  ];
  return { summary, sections };
}

function upgradeCells(scope, { one, verdict, ratio, low, high, way, size, changes }, before, after) {
  const own = bySize(changes.filter((change) => change.size * way > 0 && !(change.undoneAt !== null && change.undoneAt <= after)));
  const undone = (scope.changesOf.get(one) ?? []).filter((other) => other.after <= before && own.some((change) => change.after === other.undoneAt));
  const later = own.filter((change) => change.undoneAt !== null).map((change) => `${isWorse(one, way) ? "mended" : "lost again"} in ${scope.label(change.undoneAt)}`);
  const operators = new Set(own.flatMap(blamed).map((operator) => operator.name));
  const range = low && ratioParts(way > 0 ? { ratio, low, high } : { ratio: 1 / ratio, low: 1 / high, high: 1 / low })[1];
  return [
    caseLink(scope, one),
    [h(`b.${isWorse(one, way) ? "worse" : "better"}`, ratio ? amount(one, size) : wayOf(one, way)), h("small", /^(slower|faster)$/.test(verdict) ? range : "not confirmed")],
    [
      own.length ? listed(own.slice(0, 3).map((change) => whenText(scope, [change]))) : "by degrees",
      [...undone.map((other) => `undoes ${scope.label(other.after)}`), ...later].map((text) => h("small", text)),
    ],
    operators.size ? h("span.name", joined([...operators].slice(0, 3).map(operatorLink))) : own.find((change) => change.why)?.why.cause,
  ];
}
