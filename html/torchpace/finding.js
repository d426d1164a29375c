// One finding of the sweep: the cases that changed with one revision, for one cause.
"use strict";

const TIMED = { kind: "time", unit: "seconds" };
const OTHER_INPUTS = "A model may call an operator with other types and shapes than the sweep does, and so feel less of a finding, or nothing.";

// Its size is that of its first case, which is the largest that the filters have left.
function summedUp(finding) {
  if (!finding.cases.length) return null;
  const [size, now] = [Math.log(finding.cases[0].ratio), Math.max(...finding.cases.map(({ left }) => left.at(-1)[1]))];
  const nowSince = Math.max(...finding.cases.map(({ left }) => left.find(([, rest]) => rest <= now)[0]));
  const fate = !now ? "undone" : Math.abs(size) - now < Math.log1p(finding.threshold) ? "lasts" : "partly undone";
  return { ...finding, size, now, nowSince, fate, undoneAt: now ? null : nowSince };
}

// Gives what changed through an operator or in its own calls, between From and To. A search leads
// to an operator, and hides nothing of it.
function changesByOperator(scope) {
  const { findings, changes, spans } = scopeOf({ ...scope.choices, q: "" });
  const cases = findings.filter((one) => spans(one.after)).flatMap((finding) =>
    finding.cases.flatMap((one) => [...new Set([finding.cause, one.operator ?? finding.cause].map(operatorKey))].map((key) => ({ key, finding, one }))));
  const parts = changes.filter((one) => spans(one.after)).flatMap((change) => blamed(change).map((operator) => ({ key: operatorKey(operator.name), change, operator })));
  const [casesOf, partsOf] = [cases, parts].map((all) => Map.groupBy(all, ({ key }) => key));
  return (name) => {
    const own = Map.groupBy(casesOf.get(operatorKey(name)) ?? [], ({ finding }) => finding);
    return { findings: bySize([...own].map(([finding, some]) => summedUp({ ...finding, cases: some.map(({ one }) => one) }))), parts: partsOf.get(operatorKey(name)) ?? [] };
  };
}

// The part of a swept case's change that a move between two revisions brings, as an absolute
// logarithm: what is left of it by `to`, less what only takes back other changes since `from`.
function caseBrings({ left, net }, [from, to]) {
  const sizes = net.findLast(([at]) => at > from)?.[1] ?? left;
  return sizes.findLast(([at]) => at <= to)[1];
}

// `found` is what a move between two revisions brings of it, if the page is about one.
function findingRow(scope, finding) {
  const worse = finding.size > 0;
  const own = (key) => [...new Set(finding.cases.map((one) => one[key]).filter(Boolean))];
  const more = own("operator").length - 4;
  const operators = listed([...own("operator").slice(0, 4), ...(more > 0 ? [`${more} more`] : [])]);
  const [shown, whole] = [finding.found ?? finding, finding].map(({ size }) => amount(TIMED, size));
  const [verb, since] = [worse ? "recovered" : "lost", scope.label(finding.nowSince)];
  const fate = { lasts: "still there", undone: `${verb} by ${since}` }[finding.fate] ?? `${isMostlyGone(finding) ? "mostly" : "partly"} ${verb}${leftText(scope, finding.now, scope.swept.sweeps.at(-1).after)}`;
  const summary = [
    h("span.amount", finding.cases.length > 1 && h("small", "up to"), h(`b.${worse ? "worse" : "better"}`, shown)),
    h("span.name", h("b", finding.cause), h("small", `${own("type").sort().join(", ")} · ${plural(finding.cases.length, "case")} of ${operators}`)),
    h(
      "span.tags",
      h("span.tag", shown !== whole && `${whole} `, whenText(scope, finding)),
      finding.reverts !== null && h("span.tag", `undoes ${scope.label(finding.reverts)}`),
      h(`span.tag.${worse && finding.fate === "lasts" ? "strong" : ""}`, fate),
    ),
  ];
  return disclosure("change.finding", `${finding.cause} ${scope.label(finding.after)} ${worse}`, summary, () => findingBody(scope, finding));
}

function findingBody(scope, finding) {
  const [before, after] = [finding.before, finding.after].map(scope.label);
  const cells = (own) => {
    const [text, range] = verdictTexts(TIMED, { ...own, verdict: "slower", size: Math.log(own.ratio) });
    const left = own.left.at(-1)[1];
    const now = left === own.left[0][1] ? "all" : left ? amount(TIMED, Math.sign(finding.size) * left) : "nothing";
    return [h("span.name", sweptTitle(own.name)), quantity(own.before, "seconds"), [text, h("small", range)], now];
  };
  return [
    stackedTable(["Case", before, after, "Left of it now"], finding.cases, cells, 10, "case"),
    chosen().page !== "operator" && modelsUsing(scope, finding.cause, 5),
    h("h4", "Reproduce it"),
    commandBox(commandText(scope.track, "explain", before, after, "-b", finding.cases[0].name)),
    h("p.hint", INSTALL),
    h(
      "p.links",
      chosen().page !== "operator" && h("a", { href: pageAddress("operator", { operator: finding.cause }) }, `More about ${finding.cause}`),
      sourceLink(scope, finding.before, finding.after),
    ),
  ];
}

// Such as "add, float32, large, cpu, forward".
function sweptTitle(name) {
  const [, pass, params] = name.match(/time_(\w+)\((.*)\)$/) ?? [];
  return pass ? `${params.replaceAll("'", "")}, ${pass}` : name;
}

function modelsUsing(scope, operator, first) {
  const share = (shares) => Object.entries(shares).find(([name]) => operatorKey(name) === operatorKey(operator))?.[1];
  const users = Object.entries(scope.swept.uses).map(([index, shares]) => [scope.track.cases[index], share(shares)]).filter(([, own]) => own);
  const cells = ([one, own]) => [caseLink(scope, one), `${digits(100 * own, 2)}%`];
  users.sort(([, one], [, other]) => other - one);
  return users.length > 0 && [h("h4", `Models that use ${operator}`), h("p.hint", OTHER_INPUTS), stackedTable(["Case", "Its share of the time"], users, cells, first, "case")];
}

function findingList(scope, findings, first = 10) {
  return gradually(h("div"), findings, (one) => findingRow(scope, one), first, "finding");
}

// The cases that failed on either side of these sweeps, or that the later side no longer has.
function lostCases(scope, sweeps) {
  const rows = sweeps.flatMap((sweep) => sweep.lost.filter(({ name }) => scope.keepsSwept(name)).map((one) => ({ ...one, sweep })));
  const cells = ({ name, verdict, reason, sweep }) => [h("span.name", sweptTitle(name)), whenText(scope, sweep), [verdict, h("small", reason)]];
  return rows.length > 0 && h("div.lost", h("h3", "Failed or lost in the sweep"), stackedTable(["Case", "Sweep", "Why"], rows, cells, 6, "case"));
}

function sweepsElsewhere(scope) {
  return elsewhere(scope, "operator sweep", (track) => Math.max(...track.swept.map((one) => one.sweeps.length)));
}
