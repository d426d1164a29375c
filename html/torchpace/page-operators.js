// Operators: all that have changed, and one with its findings and its models.
"use strict";

function operatorsPage(scope) {
  const byName = Map.groupBy(
    [
      ...scope.findings.map((finding) => ({ name: finding.cause, finding })),
      ...scope.changes.flatMap((change) => blamed(change).map(({ name }) => ({ name, change }))),
    ],
    (entry) => entry.name,
  );
  const rows = [...byName].map(([name, entries]) => {
    const [findings, changes] = ["finding", "change"].map((key) => entries.map((entry) => entry[key]).filter(Boolean));
    const [worst] = bySize([
      ...lastingSlowdowns(findings).map((one) => ({ after: one.after, size: brings(one) })),
      ...changes.filter((one) => one.size > 0 && one.fate !== "undone").map((one) => ({ after: one.after, size: leftOf(one) })),
    ]);
    return { name, findings, changes, worst };
  });
  rows.sort((one, other) => (other.worst?.size ?? 0) - (one.worst?.size ?? 0) || one.name.localeCompare(other.name));
  const isSwept = scope.swept.sweeps.length > 0;
  const cells = ({ name, findings, changes, worst }) => [
    h("span.name", operatorLink(name)),
    worst && [h("b.worse", amount(TIMED, worst.size)), h("small", `since ${scope.label(worst.after)}`)],
    ...(isSwept ? [findings.length || ""] : []),
    listed([...new Set(changes.map((change) => scope.track.cases[change.case].model))]),
  ];
  const isKnown = scope.swept.findings.length > 0 || scope.line.changes.some((change) => change.why);
  return [
    h("h1", `${plural(rows.length, "operator")} behind a change`),
    h("p.lead", isSwept ? "From the sweep, which times each operator by itself, and from" : "From", " the profiles of the cases that changed."),
    rows.length
      ? stackedTable(["Operator", "Still, at most", ...(isSwept ? ["Findings"] : []), "Felt in"], rows, cells, 50, "operator")
      : emptyNote(isKnown ? "No operator matches the filters." : "No change has been profiled, and no sweep has found one. torchpace explain profiles a change."),
    sweepTable(scope),
  ];
}

function sweepTable(scope) {
  const cells = ({ before, after, verdicts }) => [
    h("a", { href: pageAddress("upgrade", { a: scope.label(before), b: scope.label(after) }) }, `${scope.label(after)} against ${scope.label(before)}`),
    ...["slower", "faster", "same", "unsure", "failed"].map((verdict) => NUMBER.format(verdicts[verdict] ?? 0)),
  ];
  const { sweeps } = scope.swept;
  return sweeps.length > 0 && h("section", h("h2", "The cases of each sweep"), stackedTable(["Sweep", "Slower", "Faster", "Same", "Unsure", "Failed"], sweeps.toReversed(), cells, 20, "sweep"));
}

function operatorPage(scope) {
  const name = scope.choices.operator ?? "";
  const findings = scope.swept.findings.filter((one) => one.cause === name || one.operators.includes(name));
  const changes = bySize(scope.line.changes.filter((change) => blamed(change).some((operator) => operator.name === name)));
  const users = modelsUsing(scope, name, 20);
  return [
    h("h1", name || "No such operator"),
    findings.length > 0 && h("section", h("h2", "By itself"), findingList(scope, findings)),
    changes.length > 0 && h("section", h("h2", "Cases that changed through it"), changesThrough(scope, changes, name)),
    users,
    !findings.length && !changes.length && h("p.empty", `On ${scope.track.machine} no change is put down to it.`),
  ];
}
