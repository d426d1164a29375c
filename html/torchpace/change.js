// One regression or improvement: a line in a list, which opens into its graph, cause and command.
"use strict";

const AROUND = 30; // revisions on each side of a change in its graph
const INSTALL = "In a clone of torchpace, scripts/setup makes .venv/bin/torchpace. For another project, pip install that clone.";

function leftText(scope, left, newest) {
  return scope.to >= newest ? `, now ${factor(Math.exp(left))}×` : `, ${factor(Math.exp(left))}× in ${scope.label(newest)}`;
}

function fateText(scope, change, worse) {
  const one = scope.track.cases[change.case];
  const left = change.now * Math.sign(change.size);
  const now = verdictOn(scope, change).ratio ? leftText(scope, left, scope.line.revisions.at(-1)) : "";
  const noticeable = Math.log1p(one.threshold);
  if (change.fate === "undone") {
    const since = change.undoneAt === null ? "since, by degrees" : `by ${scope.label(change.undoneAt)}`;
    return `${worse ? "recovered" : "lost"} ${since}${left > Math.max(noticeable, Math.abs(change.size) / 2) ? ", and back since" : ""}`;
  }
  const fate = change.fate === "lasts" ? "still there" : `${isMostlyGone(change) ? "mostly" : "partly"} ${worse ? "recovered" : "lost"}`;
  // If the newest revision is further from the one before the change, later changes are to blame.
  return Math.abs(change.size) - left > noticeable / 2 ? fate + now : fate;
}

function evidenceOf(found) {
  if (!CHANGED.includes(found.verdict)) return ["? suspected", "The raw values show a step, but no pairs do, and a machine's drift can look the same."];
  const ratios = found.ratios?.map((ratio) => `${factor(found.size > 0 ? ratio : 1 / ratio)}×`);
  const each = ratios?.length > 1 ? ` Its measurements gave ${listed(ratios)}.` : "";
  if (found.confirmed) return ["✓ confirmed", found.low && found.low === found.high ? "Every process gave the same value." : `It was measured again in fresh processes.${each}`];
  return ["not confirmed", each || "Processes of both revisions took turns, in one measurement. The command below repeats that."];
}

function changeRow(scope, change) {
  const one = scope.track.cases[change.case];
  const [found, worse] = [verdictOn(scope, change), wayOfChange(scope, change) === "slower"];
  const measured = revisionsOf(scope, [one]);
  const at = measured.indexOf(change.after);
  const revisions = measured.slice(Math.max(0, at - AROUND), at + AROUND);
  const revision = scope.track.revisions[change.after];
  const isSuspected = !CHANGED.includes(found.verdict);
  const summary = [
    h("span.amount", isSuspected ? h("b.different", verdictTexts(one, { ...found, verdict: "slower" })[0]) : verdictMark(scope, one, change.before, change.after)),
    h("span.name", h("b", titleOf(one)), h("small", qualifiersOf(scope.track, one))),
    h(
      "span.tags",
      h("span.tag", whenText(scope, change)),
      h(`span.tag.${found.confirmed ? "" : "suspected"}`, evidenceOf(found)[0]),
      h(`span.tag.${change.fate === "lasts" && worse ? "strong" : ""}`, fateText(scope, change, worse)),
      outputDiffers(one, change.before, change.after) && h("span.tag", "output differs"),
    ),
    sparkline(casePoints(scope, one, revisions, change.after)),
    revisionText(revision) !== revision.label && h("span.subject", revision.subject),
    change.why && h("span.cause", withCode(change.why.cause)),
  ];
  return disclosure("change", one.name + revision.label, summary, () => changeBody(scope, one, change, revisions));
}

// One cause, such as a larger torch, moves a check in every model at once. Those share a row.
function changeList(scope, changes, first = 10) {
  const groups = Map.groupBy(changes, (change) => {
    const { check, kind } = scope.track.cases[change.case];
    return check ? `${[kind === "memory" || check, change.before, change.after, wayOfChange(scope, change), evidenceOf(verdictOn(scope, change))[0]]}` : change;
  });
  const rows = ([key, [change, ...others]]) => {
    const list = () => gradually(h("div"), others, (other) => changeRow(scope, other), 10, "change");
    return [changeRow(scope, change), ...(others.length ? [disclosure("plain.alike", key, `${plural(others.length, "more check")} like it, in the same step`, list)] : [])];
  };
  return gradually(h("div"), [...groups], rows, first, "row");
}

function changeBody(scope, one, change, revisions) {
  const [before, after] = [change.before, change.after].map(scope.label);
  const isProfilable = one.check || (/^time_|^Time/.test(one.method) && one.kind === "time");
  const command = (name) => commandBox(commandText(scope.track, name, before, after, "-b", one.name));
  const facts = factChanges(scope.track, change.before, change.after);
  const unexplained = isProfilable ? "Not profiled yet. The command below does that, and the next publication shows it here." : "Only timed calls are broken down by operator.";
  return [
    h("p", changeText(scope, one, change)),
    h(
      "div.columns",
      h("div", caseChart(scope, one, revisions, change.after)),
      h("div.why", h("h4", "Why"), change.why ? explanation(change.why) : h("p.hint", unexplained)),
    ),
    h("h4", "Reproduce it"),
    command(isProfilable ? "explain" : "compare"),
    whenText(scope, change).startsWith("between") && [h("p.hint", "Revisions between these two were not measured. This finds the one:"), command("bisect")],
    h("p.hint", INSTALL),
    facts.length > 0 && disclosure("plain", `facts ${one.name}${after}`, `${plural(facts.length, "change")} in the environment`, () => factTable(facts)),
    h(
      "p.links",
      sourceLink(scope, change.before, change.after),
      chosen().page !== "case" && h("a", { href: pageAddress("case", { case: one.name }) }, "Whole history of this case"),
      explorerLink(one),
    ),
  ];
}

function changeText(scope, one, change) {
  const ends = [change.before, change.after];
  const [before, after] = ends.map((at) => `${valueAt(scope, one, at)} in ${scope.label(at)}`);
  const rates = one.isSpeed && one.batch && one.method.startsWith("time_") ? `, or from ${ends.map((at) => digits(one.batch / one.values[at])).join(" to ")} samples a second` : "";
  const notes = ends.map((at) => stateAt(scope.track, one, at).notes);
  const said = notes.flatMap((own, side) => own.filter((note) => !notes[1 - side].includes(note)).map((note) => `Only in ${scope.label(ends[side])}: ${note}.`));
  const differs = outputDiffers(one, ...ends);
  return [`From ${before} to ${after}${rates}.`, evidenceOf(verdictOn(scope, change))[1], ...said, differs && differsText(differs)].filter(Boolean).join(" ");
}

// Our commands become code. Other backticks may be a user's.
function withCode(text) {
  return text.split(/`((?:torchpace |asv |--)[^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));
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
  const caption = `When it was profiled, a call changed by ${signedSeconds(why.delta_seconds)}, of which:`;
  return [
    h("table.operators", h("caption", caption), h("tbody", rows.map(row))),
    counts.length > 0 && h("p.hint", `Also: ${listed(counts)}.`),
  ];
}
