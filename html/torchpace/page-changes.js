// Regressions and improvements, by the revision where they began.
"use strict";

function changesPage(scope) {
  const { show = "", evidence = "", order = "", at = "" } = scope.choices;
  const only = revisionNamed(scope.track, at);
  const changes = bySize(
    scope.changes.filter(
      (change) =>
        (show === "all" || isWorse(scope.track.cases[change.case], change.size) === (show !== "better")) &&
        (!evidence || Boolean(change.interval) === (evidence === "confirmed")) &&
        (only === undefined || change.after === only),
    ),
  );
  const groups = [...Map.groupBy(changes, (change) => change.after)];
  if (order === "newest") groups.sort(([one], [other]) => other - one);
  const noun = { better: "improvement", all: "change" }[show] ?? "regression";
  const withChanges = [...new Set(scope.line.changes.map((change) => change.after))].sort((a, b) => b - a);
  const group = ([after, own]) => {
    const revision = scope.track.revisions[after];
    return h(
      "section.group",
      h("h2", `${plural(own.length, noun)} began ${whenText(scope, own)}`),
      h("p.hint", `${dateText(revision)} · ${revision.subject}`),
      gradually(h("div"), own, (change) => changeRow(scope, change), groups.length > 1 ? 10 : 50, noun),
    );
  };
  return [
    h("h1", plural(changes.length, noun)),
    h("p.lead", "Confirmed means that processes of both revisions took turns, so the machine's drift can't be the cause. Suspected is a step in the raw history alone. Open one for its graph and its cause."),
    h(
      "div.controls",
      picker("Show", "show", [["", "Regressions"], ["better", "Improvements"], ["all", "Both"]]),
      picker("Evidence", "evidence", [["", "Any"], ["confirmed", "Confirmed"], ["suspected", "Suspected"]]),
      picker("First seen in", "at", [["", "Any revision"], ...withChanges.map((own) => [scope.label(own), scope.label(own)])], only === undefined ? "" : scope.label(only)),
      picker("Order", "order", [["", "Largest first"], ["newest", "Newest first"]]),
    ),
    groups.length ? gradually(h("div"), groups, group, 12, "revision") : withoutCases(scope) || emptyNote(noChangeText(scope, noun, evidence, only)),
    scope.findings.length > 0 && h("p.links", h("a", { href: pageAddress("operators") }, `The sweep has ${plural(scope.findings.length, "finding")} too`)),
  ];
}

function noChangeText(scope, noun, evidence, only) {
  if (revisionsOf(scope, scope.measured).length < 2) return "It takes two measured revisions to show a change.";
  return `No ${evidence} ${noun} is past the threshold ${only === undefined ? "here" : `in ${scope.label(only)}`}.`.replace("  ", " ");
}
