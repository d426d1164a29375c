// One regression or improvement: a line in a list, which opens into its graph, cause and command.
"use strict";

const AROUND = 30; // revisions on each side of a change in its graph
const INSTALL = "In a clone of torchpace, scripts/setup makes .venv/bin/torchpace. For another project, pip install that clone.";

function hasRatio(change) {
  return change.values.every((value) => value > 0);
}

function changeAmount(one, change) {
  const text = hasRatio(change) ? amount(one, change.size) : wayOf(one, change.size);
  return isDifferent(one, change.size, change.before, change.after) ? `different (${text.replace("faster", "quicker")})` : text;
}

// Of changes that were first seen in one revision. They began in it only if its parent was measured.
function whenText(scope, changes) {
  const { before, after } = changes.reduce((one, other) => (other.before < one.before ? other : one));
  const [older, newer] = [before, after].map(scope.label);
  return areNeighbours(scope.track, before, after) ? `in ${newer}` : `between ${older} and ${newer}`;
}

function fateText(scope, change, worse) {
  const since = change.undoneAt === null ? "since, by degrees" : `by ${scope.label(change.undoneAt)}`;
  if (change.fate === "undone") return `${worse ? "recovered" : "lost again"} ${since}`;
  const fate = change.fate === "lasts" ? "still there" : worse ? "partly recovered" : "partly lost again";
  return hasShrunk(scope, change) ? `${fate}, now ${factor(Math.exp(Math.abs(change.now)))}×` : fate;
}

// Whether the newest revision is visibly nearer to the one before the change. If it is further, later
// changes are to blame.
function hasShrunk(scope, change) {
  const { threshold } = scope.track.cases[change.case];
  return hasRatio(change) && Math.abs(change.size) - Math.abs(change.now) > Math.log1p(threshold) / 2;
}

function changeRow(scope, change, { when = false } = {}) {
  const one = scope.track.cases[change.case];
  const worse = isWorse(one, change.size);
  const measured = revisionsOf(scope, [one]);
  const at = measured.indexOf(change.after);
  const revisions = measured.slice(Math.max(0, at - AROUND), at + AROUND);
  const differs = outputDiffers(one, change.before, change.after);
  const tone = worse ? "worse" : isDifferent(one, change.size, change.before, change.after) ? "different" : "better";
  const tags = [
    when && h("span.tag", whenText(scope, [change])),
    change.interval ? h("span.tag", "✓ confirmed") : h("span.tag.suspected", "? suspected"),
    h(`span.tag.${change.fate === "lasts" && worse ? "strong" : ""}`, fateText(scope, change, worse)),
    differs && h("span.tag", { title: differsText(differs) }, "output differs"),
  ];
  const summary = [
    h(`b.amount.${tone}`, changeAmount(one, change)),
    h("span.name", h("b", titleOf(one)), h("small", qualifiersOf(scope.track, one))),
    h("span.tags", tags),
    sparkline(casePoints(scope, one, revisions, change.after)),
    change.why && h("span.cause", change.why.cause),
  ];
  return disclosure("change", one.name + scope.label(change.after), summary, () => changeBody(scope, one, change, revisions));
}

function changeBody(scope, one, change, revisions) {
  const { track } = scope;
  const [before, after] = [change.before, change.after].map(scope.label);
  const timed = /^time_|^Time/.test(one.method) && one.kind === "time";
  const command = (name) => commandBox(commandText(track, name, before, after, "-b", one.name));
  const neighbours = areNeighbours(track, change.before, change.after);
  const source = sourceAddress(scope, change.before, change.after);
  const facts = factChanges(track, change.before, change.after);
  return [
    h("p", evidenceText(scope, one, change)),
    h(
      "div.columns",
      h("div", caseChart(scope, one, revisions, change.after)),
      h("div.why", h("h4", "Why"), change.why ? explanation(change.why) : h("p.hint", unexplainedText(one, timed))),
    ),
    alsoFelt(scope, change),
    h("h4", "Reproduce it"),
    command(timed || one.check ? "explain" : "compare"),
    !neighbours && [h("p.hint", "Revisions between these two were not measured. This finds the one:"), command("bisect")],
    h("p.hint", INSTALL),
    facts.length > 0 && disclosure("plain", `facts ${one.name}${after}`, `${plural(facts.length, "change")} in the environment`, () => factTable(facts)),
    h(
      "p.links",
      source && h("a", { href: source, rel: "noreferrer" }, SITE.upstream ? `Upstream changes, ${before} to ${after}` : "The commit"),
      chosen().page !== "case" && h("a", { href: pageAddress("case", { case: one.name }) }, "Whole history of this case"),
      !one.check && explorerLink(scope, one),
    ),
  ];
}

// The models in which the same operator changed with the same revision, and those that use it.
function alsoFelt(scope, change) {
  const [operator] = blamed(change);
  if (!operator) return null;
  const alike = (other) => other !== change && other.after === change.after && blamed(other).some(({ name }) => name === operator.name);
  const others = bySize(scope.line.changes.filter(alike));
  return [
    h("h4", `Where else ${operator.name} shows`),
    others.length ? changesThrough(scope, others, operator.name) : h("p.hint", "No other case that was profiled changed through it with this revision."),
    h("p.links", h("a", { href: pageAddress("operator", { operator: operator.name, q: "" }) }, `All about ${operator.name}, and the models that use it`)),
  ];
}

function changesThrough(scope, changes, name) {
  const cells = (change) => {
    const one = scope.track.cases[change.case];
    const operator = blamed(change).find((own) => own.name === name);
    const way = isWorse(one, change.size) ? "worse" : "better";
    return [caseLink(scope, one), h(`b.${way}`, changeAmount(one, change)), whenText(scope, [change]), `${signedSeconds(operator.delta_seconds)} a call, ${operator.change}`];
  };
  return stackedTable(["Case", "Change", "Began", "The operator's part"], changes, cells, 8, "case");
}

function unexplainedText(one, timed) {
  if (one.check) return `This is ${one.check}. The command below says what accounts for it.`;
  return timed
    ? "Not profiled yet. The command below does that, and the next publication shows it here."
    : "Only timed calls are broken down by operator.";
}

function evidenceText(scope, one, change) {
  const [before, after] = change.values.map((value) => valueText(one, value));
  let text = `From ${one.drifts[change.before] || one.drifts[change.after] ? "about " : ""}${before} in ${scope.label(change.before)} to ${after} in ${scope.label(change.after)}`;
  if (one.kind === "time" && one.batch && one.method.startsWith("time_")) {
    text += `, or from ${change.values.map((value) => digits(one.batch / value)).join(" to ")} samples a second`;
  }
  const notes = [change.before, change.after].map((at) => stateAt(scope.track, one, at).notes);
  const said = notes.flatMap((own, side) =>
    own.filter((note) => !notes[1 - side].includes(note))
      .map((note) => ` Only in ${scope.label(side ? change.after : change.before)}: ${note}.`));
  const differs = outputDiffers(one, change.before, change.after);
  if (differs) said.push(` ${differsText(differs)}`);
  if (hasShrunk(scope, change) && change.fate !== "undone") {
    said.push(` In the newest revision: ${amount(one, change.now)}.`);
  }
  if (!change.interval) {
    return `${text}. This is only suspected: no pairs confirm it, and a machine's drift can look the same.${said.join("")}`;
  }
  if (!change.interval[0]) return `${text}. That is past what processes of one revision differ by.${said.join("")}`;
  const [low, high] = change.size > 0 ? change.interval : change.interval.map((end) => 1 / end).reverse();
  return `${text}. Confirmed by processes of both that took turns: ${changeAmount(one, change)} (${ratioParts({ ratio: Math.exp(Math.abs(change.size)), low, high })[1]}).${said.join("")}`;
}

// Bars from a common zero line: to the right is time lost, to the left time saved.
function explanation(why) {
  const calls = (operator) =>
    operator.calls_before === operator.calls_after ? "" : `, ${digits(operator.calls_before)} to ${digits(operator.calls_after)} calls`;
  const rows = why.operators.map((operator) => [operatorLink(operator.name), operator.delta_seconds, operator.change + calls(operator), operator.site]);
  rows.push(["outside operators", why.outside_operators_seconds ?? 0, "such as Python"]);
  rows.push(["the rest", why.delta_seconds - rows.reduce((sum, row) => sum + row[1], 0), "small changes, noise and the profiler"]);
  const [least, most] = [Math.min(0, ...rows.map((row) => row[1])), Math.max(0, ...rows.map((row) => row[1]))];
  const share = (seconds) => `${(100 * seconds) / (most - least || 1)}%`;
  const row = ([name, seconds, what, site]) => {
    const bar = h(`span.${seconds > 0 ? "worse" : "better"}`);
    Object.assign(bar.style, { marginLeft: share(Math.min(0, seconds) - least), width: share(Math.abs(seconds)) });
    return h(
      "tr",
      h("th", { scope: "row" }, name, h("small", [what, site].filter(Boolean).join("; "))),
      h("td.bar", { "aria-hidden": "true" }, bar),
      h("td.number", signedSeconds(seconds)),
    );
  };
  const counts = Object.entries(why.counts).flatMap(([name, values]) => {
    const [before, after] = values.map((value) => quantity(value ?? 0, name.includes("memory") ? "bytes" : ""));
    return before === after ? [] : `${name} from ${before} to ${after}`;
  });
  const caption = `Measured once more, the ratio was ${factor(why.ratio)} and a call changed by ${signedSeconds(why.delta_seconds)}, of which:`;
  return [
    h("table.operators", h("caption", caption), h("tbody", rows.map(row))),
    counts.length > 0 && h("p.hint", `Also: ${listed(counts)}.`),
  ];
}
