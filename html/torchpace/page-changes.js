// What got worse: the changes between From and To, and what the newest step brought.
"use strict";

// For each choice of what to show: its name in the list, its noun, and the verdicts that it takes.
const SHOWN = {
  "": ["Lasting regressions", "regression", ["slower"]],
  worse: ["All regressions", "regression", ["slower"]],
  better: ["Improvements", "improvement", ["faster"]],
  all: ["All changes", "change", CHANGED],
};

function changesPage(scope) {
  const { order = "", evidence = "" } = scope.choices;
  const show = Object.hasOwn(SHOWN, scope.choices.show) ? scope.choices.show : "";
  const [, noun, verdicts] = SHOWN[show];
  const isShown = (one, verdict) => scope.spans(one.after) && verdicts.includes(verdict) && (show || !isGone(scope, one));
  const sorted = (items) => (order === "newest" ? bySize(items).sort((one, other) => other.after - one.after) : show ? bySize(items) : lastingFirst(items));
  const isSure = (change) => !evidence || Boolean(verdictOn(scope, change).confirmed) === (evidence === "confirmed");
  const changes = sorted(scope.changes.filter((change) => isShown(change, wayOfChange(scope, change)) && isSure(change)));
  const findings = sorted(scope.findings.filter((one) => evidence !== "suspected" && isShown(one, one.size > 0 ? "slower" : "faster")));
  const [oldest, newest] = [scope.from ?? scope.revisions[0], scope.to].sort((a, b) => a - b);
  const [first, last, previous] = [scope.label(oldest), scope.label(newest), previousOf({ ...scope, to: newest })];
  if (previous === undefined) return firstRevision(scope);
  return [
    h("h1", `What ${{ better: "got better", all: "changed" }[show] ?? "got worse"} from ${first} to ${last}`),
    oldest < newest && h(
      "p.answer",
      h("a", { href: pageAddress("compare", { a: scope.label(previous), b: last }) }, `${last} against ${scope.label(previous)}`),
      `. ${comparisonOf(scope, previous, newest).summary.join(" ") || "There is nothing to compare."}`,
    ),
    h(
      "div.controls",
      picker("Show", "show", Object.entries(SHOWN).map(([value, [text]]) => [value, text])),
      picker("Evidence", "evidence", [["", "Any"], ["confirmed", "Confirmed"], ["suspected", "Not confirmed"]]),
      picker("Order", "order", [["", "Largest first"], ["newest", "Newest first"]]),
    ),
    section("cases", `${plural(changes.length, noun)} of models and other cases`, changes.length ? changeList(scope, changes) : emptyNote(scope, `No such ${noun} is past the threshold.`)),
    longerElsewhere(scope),
    scope.swept.sweeps.length > 0 && section("findings", `${plural(findings.length, noun)} of operators by themselves`, findingList(scope, findings, 6)),
    sweepsElsewhere(scope),
  ];
}

function longerElsewhere(scope) {
  return elsewhere(scope, "measured revision", (track) => Math.max(...track.lines.map((line) => line.revisions.length)));
}

// Of a change or a finding, by To.
function isGone(scope, { fate, undoneAt }) {
  return fate === "undone" && (undoneAt ?? scope.line.revisions.at(-1)) <= Math.max(scope.from ?? -1, scope.to);
}

function firstRevision(scope) {
  const cases = scope.measured.filter((one) => hasValue(one, scope.to));
  return [
    h("h1", `Nothing before ${scope.label(scope.to)} is measured`),
    h("p.lead", "It takes a second revision to show a change. This measures the one before:"),
    commandBox(commandText(scope.track, "run", `${scope.label(scope.to)}~1`)),
    cases.length ? stackedTable(["Case", "Value"], cases, (one) => [caseLink(scope, one), valueMark(scope, one, scope.to)], 50, "case") : emptyNote(scope, "No case has a number on it."),
    longerElsewhere(scope),
  ];
}
