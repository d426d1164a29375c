// One finding of the sweep: the cases that changed with one revision, for one cause.
"use strict";

const TIMED = { kind: "time", unit: "seconds" };

function findingRow(scope, finding) {
  const worse = finding.size > 0;
  const fate = finding.undoneAt === null ? "still there" : `${worse ? "mended" : "lost again"} in ${scope.label(finding.undoneAt)}`;
  const undone = finding.undoes.map((number) => scope.label(scope.track.findings[number].after));
  const more = finding.operators.length - 4;
  const operators = listed([...finding.operators.slice(0, 4), ...(more > 0 ? [`${more} more`] : [])]);
  const summary = [
    h(`b.amount.${worse ? "worse" : "better"}`, finding.cases.length > 1 && h("small", "up to"), amount(TIMED, finding.size)),
    h("span.name", h("b", finding.cause), h("small", `${finding.types.join(", ")} · ${plural(finding.cases.length, "case")} of ${operators}`)),
    h(
      "span.tags",
      h("span.tag", sinceText(scope, finding)),
      undone.length > 0 && h("span.tag", `undoes ${listed([...new Set(undone)])}`),
      h(`span.tag.${worse && finding.undoneAt === null ? "strong" : ""}`, fate),
    ),
  ];
  return disclosure("change.finding", `${finding.cause} ${scope.label(finding.after)} ${worse}`, summary, () => findingBody(scope, finding));
}

function sinceText(scope, finding) {
  return `in ${scope.label(finding.after)}, against ${scope.label(finding.before)}`;
}

function findingBody(scope, finding) {
  const [before, after] = [finding.before, finding.after].map(scope.label);
  const cells = ([name, seconds, ratio, low, high]) => {
    const [figure, range] = ratioParts({ ratio, low, high });
    return [h("span.name", sweptTitle(name)), quantity(seconds, "seconds"), quantity(seconds * ratio, "seconds"), [figure, h("small", range)]];
  };
  const source = sourceAddress(scope, finding.before, finding.after);
  return [
    stackedTable(["Case", before, after, "Ratio"], finding.cases, cells, 10, "case"),
    chosen().page !== "operator" && modelsUsing(scope, finding.cause, 5),
    h("h4", "Reproduce it"),
    commandBox(commandText(scope.track, "explain", before, after, "-b", finding.cases[0][0])),
    h("p.hint", INSTALL),
    h(
      "p.links",
      chosen().page !== "operator" && h("a", { href: pageAddress("operator", { operator: finding.cause, q: "" }) }, `All about ${finding.cause}`),
      source && h("a", { href: source, rel: "noreferrer" }, SITE.upstream ? `Upstream changes, ${before} to ${after}` : "The commit"),
    ),
  ];
}

// Such as "add, float32, large, cpu, forward".
function sweptTitle(name) {
  const [, pass, params] = name.match(/time_(\w+)\((.*)\)$/) ?? [];
  return pass ? `${params.replaceAll("'", "")}, ${pass}` : name;
}

function modelsUsing(scope, operator, first) {
  const users = Object.entries(scope.track.uses).filter(([, shares]) => Object.hasOwn(shares, operator));
  users.sort(([, one], [, other]) => other[operator] - one[operator]);
  const cells = ([index, shares]) => [caseLink(scope, scope.track.cases[index]), `${digits(100 * shares[operator], 2)}%`];
  return users.length > 0 && [h("h4", "Models that use it"), stackedTable(["Case", "Its share of the time"], users, cells, first, "case")];
}

function findingList(scope, findings, first = 10) {
  return gradually(h("div"), bySize(findings), (one) => findingRow(scope, one), first, "finding");
}
