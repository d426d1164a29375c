// Can I go from A to B: every case on the two revisions, and the operators that change on the way.
"use strict";

const ORDER = ["slower", "failed", "skipped", "different", "faster", "count", "unsure", "not paired", "not judged", "same", "no number"];

// What every page says of two revisions.
function comparisonOf(scope, from, to) {
  // Where an end has only a sweep, the nearest revisions around the two stand in.
  const isTried = (at) => scope.track.cases.some((one) => stateAt(scope.track, one, at));
  const nearest = (at, isOlder) => (isTried(at) ? at : isOlder ? (scope.line.revisions.findLast((own) => own < at) ?? at) : (scope.line.revisions.find((own) => own > at) ?? at));
  const ends = [nearest(from, from < to), nearest(to, to < from)];
  const rows = scope.cases.flatMap((one) => {
    const states = ends.map((at) => stateAt(scope.track, one, at)?.status);
    if (states.every((status) => status === "ok")) {
      const found = compared(scope.track, one, ...ends);
      return { one, found, group: one.kind === "count" && CHANGED.includes(found.verdict) ? "count" : found.verdict };
    }
    const group = states[1] === "failed" || (states[0] === "ok" && states[1]) ? states[1] : "no number";
    return states.includes("ok") || states.includes("failed") ? { one, size: 0, group } : [];
  });
  const groups = Map.groupBy(rows, (row) => row.group);
  const words = { slower: "worse", faster: "better", count: "with another count", skipped: "no longer running", same: "the same", "no number": "with a number on one only" };
  const counts = ORDER.filter((name) => groups.has(name)).map((name) => `${NUMBER.format(groups.get(name).length)} ${words[name] ?? name}`);
  const swept = sweptBetween(scope, from, to);
  const standIns = ends[0] !== from || ends[1] !== to ? `, as measured on ${listed(ends.map(scope.label))}` : "";
  return {
    ...{ ends, swept },
    rows: bySize(rows).sort((one, other) => ORDER.indexOf(one.group) - ORDER.indexOf(other.group)),
    summary: [rows.length > 0 && `Of ${plural(rows.length, "case")}${standIns}: ${listed(counts)}.`, swept?.summary].filter(Boolean),
  };
}

// A sweep that reaches past an end counts whole.
function sweptBetween(scope, from, to) {
  const sweeps = scope.swept.sweeps.filter((sweep) => sweep.after > from && sweep.before < to);
  if (!sweeps.length || from > to) return null;
  const range = [from, sweeps.at(-1).after];
  const brings = (finding) => Math.sign(finding.size) * Math.max(...finding.cases.map((own) => caseBrings(own, range)));
  const findings = bySize(scope.findings.filter((one) => one.after > range[0] && one.after <= range[1]).map((one) => ({ ...one, found: { size: brings(one) } })));
  const [slower, faster] = [1, -1].map((way) => findings.filter((one) => one.found.size * way > 0));
  const where = sweeps[0].before === from && range[1] === to ? "" : ` from ${scope.label(sweeps[0].before)} to ${scope.label(range[1])}`;
  const most = slower.length ? `, up to ${factor(Math.exp(slower[0].found.size))}×,` : "";
  const isHidden = !slower.length && !faster.length && FILTERS.some((key) => scope.choices[key]);
  const has = isHidden ? "no finding that matches the filters" : `${plural(slower.length, "finding")} of slower operators${most} and ${faster.length} of faster ones`;
  return { sweeps, slower, faster, summary: `The sweep${where} has ${has}.` };
}

function comparePage(scope) {
  const { track, to } = scope;
  const from = scope.from ?? previousOf(scope) ?? to;
  const [a, b] = [[scope.choices.a, from], [scope.choices.b, to]].map(([name, at]) => (Object.hasOwn(track.heads, name) ? name : scope.label(at)));
  const title = h("h1", `From ${a} to ${b}`);
  if (from === to) return [title, h("p.empty", "Both are one revision. Choose another under From or To.")];
  const { ends, rows, swept, summary } = comparisonOf(scope, from, to);
  const table = (name, heading, groups, first) => {
    const own = rows.filter((row) => groups.includes(row.group));
    return own.length > 0 && section(name, heading, stackedTable(["Case", ...ends.map(scope.label), "Verdict", "Where and why"], own, (row) => comparisonCells(scope, row, ends), first, "case"));
  };
  const operators = (name, heading, findings) => findings?.length > 0 && section(name, heading, findingList(scope, findings, 6));
  const unsure = swept?.sweeps.reduce((sum, sweep) => sum + (sweep.verdicts.unsure ?? 0), 0);
  const facts = factChanges(track, from, to);
  const has = (group) => rows.some((row) => row.group === group);
  const packages = [SITE.project === "torch" ? "--torch" : `--package ${shellWord(SITE.project)}`, ...[from, to].map((at) => shellWord(scope.label(at).replace(/^v/, "")))];
  return [
    title,
    summary.length ? h("p.answer", summary.join(" ")) : emptyNote(scope, "No case has a number on either."),
    summary.length > 0 && FILTERS.some((key) => scope.choices[key]) && h("p.hint", "That is of what the filters leave. ", clearLink(), "."),
    h("p.links", h("a", { href: pageAddress("compare", { a: b, b: a }) }, from > to && scope.swept.sweeps.length ? "Swap, to see the sweep too" : "Swap"), sourceLink(scope, Math.min(from, to), Math.max(from, to))),
    table("worse", "What gets worse or stops running", ORDER.slice(0, 3), 12),
    operators("slower", "Operators that get slower", swept?.slower),
    table("different", "What is quicker, with another result", ["different"], 12),
    table("better", "What gets better", ["faster"], 12),
    operators("faster", "Operators that get faster", swept?.faster),
    unsure > 0 && h("p.hint", `Of all the sweep's comparisons, ${NUMBER.format(unsure)} could not be settled.`),
    swept && lostCases(scope, swept.sweeps),
    sweepsElsewhere(scope),
    table("others", "The other cases", ORDER.slice(5), 12),
    has("not paired") && h("p.hint", "Not paired means raw values, with the machine's drift in them."),
    has("not judged") && [
      h("p.hint", "In a history as long as this, not every two revisions are judged in advance. This does it from the stored pairs:"),
      commandBox(["asv", "compare", ...ends.map(scope.label), "-m", track.machine].map(shellWord).join(" ")),
    ],
    facts.length > 0 && section("facts", "What else differs", factTable(facts)),
    section(
      "own",
      "Measure it yourself",
      h("p.hint", "Another model or machine may fare otherwise."),
      commandBox(SITE.upstream ? ["torchpace compare", ...packages, "-- python train.py"].join(" ") : commandText(track, "compare", scope.label(from), scope.label(to))),
      h("p.hint", INSTALL),
    ),
  ];
}

function comparisonCells(scope, { one, found }, ends) {
  const value = (at) => {
    const state = stateAt(scope.track, one, at);
    if (state?.status !== "ok") return [state?.status ?? "not run", h("small", state?.reason)];
    return [valueMark(scope, one, at), modeNotes(state).map((note) => h("small", note))];
  };
  if (!found) return [caseLink(scope, one), ...ends.map(value), "", ""];
  const differs = outputDiffers(one, ...ends);
  const between = changesBetween(scope, one, ...ends).filter((change) => found.verdict !== "same" || wayOfChange(scope, change) === "different");
  const step = (change) =>
    h(
      "div",
      change.before === ends[0] && change.after === ends[1] && CHANGED.includes(found.verdict)
        ? evidenceOf(found)[0]
        : [CHANGED.includes(verdictOn(scope, change).verdict) ? verdictMark(scope, one, change.before, change.after, true) : "a suspected step", ` ${whenText(scope, change)}`],
      change.why && h("small", withCode(change.why.cause)),
    );
  between.forEach((change) => verdictOn(scope, change));
  const steps = between.length ? bySize(between).slice(0, 3).sort((a, b) => a.after - b.after).map(step) : CHANGED.includes(found.verdict) && one.kind !== "count" && "by degrees";
  return [caseLink(scope, one), ...ends.map(value), verdictMark(scope, one, ...ends), [steps, differs && h("small", ["output differs", differs.text].filter(Boolean).join(": "))]];
}
