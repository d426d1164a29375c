// One finding of the sweep: the cases that changed with one revision, for one cause.
"use strict";

const TIMED = { kind: "time", unit: "seconds" };

// The part of a swept case's change that a move between two revisions brings, as an absolute
// logarithm: what is left of it by `to`, less what only takes back other changes since `from`.
function caseBrings(finding, own, [from, to]) {
  const [left, undoes] = own.slice(-2);
  const rest = left.findLast(([at]) => at <= to)[1];
  const undone = undoes.findLast(([at]) => at > from)?.[1] ?? 0;
  return undone && rest - undone < finding.least ? 0 : rest - undone;
}

// Without a range, what is left of its largest case in the newest revision.
function brings(finding, range = [finding.before, Infinity]) {
  return Math.max(...finding.cases.map((own) => caseBrings(finding, own, range)));
}

function byWhatIsLeft(findings, range) {
  const sizes = new Map(findings.map((one) => [one, brings(one, range)]));
  return findings.toSorted((one, other) => sizes.get(other) - sizes.get(one) || Math.abs(other.size) - Math.abs(one.size));
}

function lastingSlowdowns(findings) {
  return byWhatIsLeft(findings.filter((one) => one.size > 0 && one.undoneAt === null));
}

function findingFate(scope, finding) {
  const verb = finding.size > 0 ? "mended" : "lost again";
  if (finding.undoneAt !== null) return `${verb} in ${scope.label(finding.undoneAt)}`;
  const left = brings(finding);
  if (Math.abs(finding.size) - left < finding.least) return "still there";
  const last = Math.max(...finding.cases.map((own) => own.at(-2).find(([, size]) => size <= left)[0]));
  return `partly ${verb} by ${scope.label(last)}, now ${factor(Math.exp(left))}×`;
}

// With a range, its amount is what that move brings.
function findingRow(scope, finding, range) {
  const worse = finding.size > 0;
  const size = range ? Math.sign(finding.size) * brings(finding, range) : finding.size;
  const fate = findingFate(scope, finding);
  const [undone, part] = finding.cases[0].at(-1)[0] ?? [];
  const more = finding.operators.length - 4;
  const operators = listed([...finding.operators.slice(0, 4), ...(more > 0 ? [`${more} more`] : [])]);
  const summary = [
    h(`b.amount.${worse ? "worse" : "better"}`, finding.cases.length > 1 && h("small", "up to"), amount(TIMED, size)),
    h("span.name", h("b", finding.cause), h("small", `${finding.types.join(", ")} · ${plural(finding.cases.length, "case")} of ${operators}`)),
    h(
      "span.tags",
      h("span.tag", sinceText(scope, finding)),
      2 * part >= Math.abs(finding.size) && h("span.tag", `undoes ${scope.label(undone)}`),
      h(`span.tag.${worse && fate === "still there" ? "strong" : ""}`, fate),
    ),
  ];
  return disclosure("change.finding", `${finding.cause} ${scope.label(finding.after)} ${worse}`, summary, () => findingBody(scope, finding, range));
}

function sinceText(scope, finding) {
  return `in ${scope.label(finding.after)}, against ${scope.label(finding.before)}`;
}

function findingBody(scope, finding, range = [finding.before, scope.track.sweeps.at(-1).after]) {
  const [before, after] = [finding.before, finding.after].map(scope.label);
  const left = (own) => caseBrings(finding, own, range);
  const cases = finding.cases.toSorted((one, other) => left(other) - left(one));
  const hasShrunk = cases.some((own) => left(own) < own.at(-2)[0][1]);
  const cells = (own) => {
    const [name, seconds, ratio, low, high] = own;
    const [figure, interval] = ratioParts({ ratio, low, high });
    const rest = left(own) ? amount(TIMED, Math.sign(finding.size) * left(own)) : "nothing";
    return [h("span.name", sweptTitle(name)), quantity(seconds, "seconds"), quantity(seconds * ratio, "seconds"), [figure, h("small", interval)], ...(hasShrunk ? [rest] : [])];
  };
  const source = sourceAddress(scope, finding.before, finding.after);
  return [
    stackedTable(["Case", before, after, "Ratio", ...(hasShrunk ? [`Left of it, ${range.map(scope.label).join(" to ")}`] : [])], cases, cells, 10, "case"),
    chosen().page !== "operator" && modelsUsing(scope, finding.cause, 5),
    h("h4", "Reproduce it"),
    commandBox(commandText(scope.track, "explain", before, after, "-b", cases[0][0])),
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

function findingList(scope, findings, range) {
  return gradually(h("div"), byWhatIsLeft(findings, range), (one) => findingRow(scope, one, range), 10, "finding");
}
