// One finding of the sweep: the cases that changed with one revision, for one cause.
"use strict";

const TIMED = { kind: "time", unit: "seconds" };
const OTHER_INPUTS = "A model may call an operator with other types and shapes than the sweep does, and so feel less of a finding, or nothing.";

// The part of a swept case's change that a move between two revisions brings, as an absolute
// logarithm: what is left of it by `to`, less what only takes back other changes since `from`.
function caseBrings({ left, net }, [from, to]) {
  const sizes = net.findLast(([at]) => at > from)?.[1] ?? left;
  return sizes.findLast(([at]) => at <= to)[1];
}

// Without a range, the most that is left of a case in the newest revision.
function brings(finding, range) {
  return range ? Math.max(...finding.cases.map((own) => caseBrings(own, range))) : finding.now;
}

function byWhatIsLeft(findings, range) {
  const sizes = new Map(findings.map((one) => [one, brings(one, range)]));
  return findings.toSorted((one, other) => sizes.get(other) - sizes.get(one) || Math.abs(other.size) - Math.abs(one.size));
}

function lastingSlowdowns(findings) {
  return byWhatIsLeft(findings.filter((one) => one.size > 0 && one.fate !== "undone"));
}

function findingFate(scope, finding) {
  const verb = finding.size > 0 ? "mended" : "lost again";
  const since = scope.label(finding.nowSince);
  if (finding.fate === "undone") return `${verb} in ${since}`;
  return finding.fate === "lasts" ? "still there" : `partly ${verb} by ${since}, now ${factor(Math.exp(finding.now))}×`;
}

// With a range, its amount is what that move brings.
function findingRow(scope, finding, range) {
  const worse = finding.size > 0;
  const size = range ? Math.sign(finding.size) * brings(finding, range) : finding.size;
  const more = finding.operators.length - 4;
  const operators = listed([...finding.operators.slice(0, 4), ...(more > 0 ? [`${more} more`] : [])]);
  const summary = [
    h(`b.amount.${worse ? "worse" : "better"}`, finding.cases.length > 1 && h("small", "up to"), amount(TIMED, size)),
    h("span.name", h("b", finding.cause), h("small", `${finding.types.join(", ")} · ${plural(finding.cases.length, "case")} of ${operators}`)),
    h(
      "span.tags",
      h("span.tag", sinceText(scope, finding)),
      finding.reverts !== null && h("span.tag", `undoes ${scope.label(finding.reverts)}`),
      h(`span.tag.${worse && finding.fate === "lasts" ? "strong" : ""}`, findingFate(scope, finding)),
    ),
  ];
  return disclosure("change.finding", `${finding.cause} ${scope.label(finding.after)} ${worse}`, summary, () => findingBody(scope, finding, range));
}

function sinceText(scope, finding) {
  return `in ${scope.label(finding.after)}, against ${scope.label(finding.before)}`;
}

function findingBody(scope, finding, range = [finding.before, scope.swept.sweeps.at(-1).after]) {
  const [before, after] = [finding.before, finding.after].map(scope.label);
  const left = (own) => caseBrings(own, range);
  const cases = finding.cases.toSorted((one, other) => left(other) - left(one));
  const hasShrunk = cases.some((own) => left(own) < own.left[0][1]);
  const cells = (own) => {
    const [figure, interval] = ratioParts(own);
    const rest = left(own) ? amount(TIMED, Math.sign(finding.size) * left(own)) : "nothing";
    return [h("span.name", sweptTitle(own.name)), quantity(own.before, "seconds"), quantity(own.before * own.ratio, "seconds"), [figure, h("small", interval)], ...(hasShrunk ? [rest] : [])];
  };
  const source = sourceAddress(scope, finding.before, finding.after);
  return [
    stackedTable(["Case", before, after, "Ratio", ...(hasShrunk ? [`Left of it, ${range.map(scope.label).join(" to ")}`] : [])], cases, cells, 10, "case"),
    chosen().page !== "operator" && modelsUsing(scope, finding.cause, 5),
    h("h4", "Reproduce it"),
    commandBox(commandText(scope.track, "explain", before, after, "-b", cases[0].name)),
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
  const users = Object.entries(scope.swept.uses).filter(([, shares]) => Object.hasOwn(shares, operator));
  users.sort(([, one], [, other]) => other[operator] - one[operator]);
  const cells = ([index, shares]) => [caseLink(scope, scope.track.cases[index]), `${digits(100 * shares[operator], 2)}%`];
  return users.length > 0 && [h("h4", "Models that use it"), h("p.hint", OTHER_INPUTS), stackedTable(["Case", "Its share of the time"], users, cells, first, "case")];
}

function findingList(scope, findings, range) {
  return gradually(h("div"), byWhatIsLeft(findings, range), (one) => findingRow(scope, one, range), 10, "finding");
}

// The cases that failed on either side of these sweeps, or that the later side no longer has.
function lostCases(scope, heading, sweeps) {
  const rows = sweeps.flatMap((sweep) => sweep.lost.filter(({ name }) => scope.keepsSwept(name)).map((one) => ({ ...one, sweep })));
  const cells = ({ name, verdict, reason, sweep }) => [h("span.name", sweptTitle(name)), sinceText(scope, sweep), [verdict, h("small", reason)]];
  return rows.length > 0 && h("section.lost", h("h2", heading), stackedTable(["Case", "Sweep", "Why"], rows, cells, 6, "case"));
}
