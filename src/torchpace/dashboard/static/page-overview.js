// The newest revision in a sentence, the regressions that matter most, and each family's speed.
"use strict";

function overviewPage(scope) {
  const revisions = revisionsOf(scope, scope.measured);
  if (!revisions.length) {
    const title = scope.findings.length ? "What the sweep found" : scope.cases.length ? "Nothing is measured" : "No case matches";
    return [h("h1", title), withoutCases(scope), lastingFindings(scope)];
  }
  if (revisions.length === 1) return [firstRevision(scope, revisions[0]), lastingFindings(scope), otherMachines(scope)];
  return [
    headline(scope, ...revisions.slice(-2)),
    lastingRegressions(scope),
    lastingFindings(scope),
    otherMachines(scope),
    revisions.length > 2 && sinceFirst(scope, revisions[0], revisions.at(-1)),
    speedIndex(scope, revisions),
  ];
}

function lastingFindings(scope) {
  const lasting = lastingSlowdowns(scope.findings);
  return lasting.length > 0 && h(
    "section",
    h("h2", "Operators that are still slower"),
    lasting.slice(0, 5).map((one) => findingRow(scope, one)),
    h("p.links", h("a", { href: pageAddress("operators") }, `All findings of the sweep (${NUMBER.format(scope.findings.length)})`)),
  );
}

// A visitor who has measured two revisions should learn of a longer history beside their own.
function otherMachines(scope) {
  const longer = SITE.tracks.filter((track) => track.machine !== scope.track.machine && track.revisions.length > scope.track.revisions.length);
  return longer.slice(0, 3).map((track) => {
    const other = scopeOf({ ...scope.choices, machine: track.machine, env: track.environment });
    const known = [
      ...largestLasting(other).slice(0, 3).map((change) => [titleOf(track.cases[change.case]), changeAmount(track.cases[change.case], change), whenText(other, [change])]),
      ...lastingSlowdowns(other.findings).slice(0, 3).map((one) => [one.cause, amount(TIMED, brings(one)), `in ${other.label(one.after)}`]),
    ];
    const href = pageAddress("", { machine: track.machine, env: track.environment, branch: "", a: "", b: "" });
    return known.length > 0 && h(
      "section.card.elsewhere",
      h("h2", `Known regressions, from ${plural(track.revisions.length, "revision")} on ${track.machine}`),
      h("ul", known.map(([name, size, when]) => h("li", `${name}: `, h("b.worse", size), ` ${when}`))),
      h("p.links", h("a", { href }, `Open the history of ${track.machine}`)),
    );
  });
}

function firstRevision(scope, at) {
  const cases = scope.measured.filter((one) => hasValue(one, at));
  const cells = (one) => [caseLink(scope, one), valueText(one, one.values[at])];
  return [
    h("h1", `Only ${scope.label(at)} is measured so far`),
    h("p.lead", "It takes a second revision to show a change. This measures the one before:"),
    commandBox(commandText(scope.track, "run", `${scope.label(at)}~1`)),
    stackedTable(["Case", "Value"], cases, cells, 50, "case"),
  ];
}

function headline(scope, before, after) {
  const { track } = scope;
  const changes = bySize(scope.changes.filter((change) => change.after === after));
  const both = scope.measured.filter((one) => hasValue(one, before) && hasValue(one, after));
  const tally = (some, say) =>
    [...Map.groupBy(some, (change) => {
      const one = track.cases[change.case];
      if (one.kind === "time") return wayOf(one, change.size);
      return ["memory", "growth"].includes(one.kind) ? `with ${wayOf(one, change.size)}` : isWorse(one, change.size) ? "worse" : "better";
    })].sort(([one], [other]) => /slower|more|worse/.test(other) - /slower|more|worse/.test(one))
      .map(([way, own]) => say(own.length, way));
  const confirmed = tally(changes.filter((change) => change.interval), (count, way) => `${count} ${way}`);
  const suspected = tally(changes.filter((change) => !change.interval), (count, way) => `${count} perhaps ${way}`);
  const failed = scope.cases.filter((one) => stateAt(track, one, after)?.status === "failed");
  const broken = failed.filter((one) => hasValue(one, before));
  const found = [...confirmed, ...suspected, ...(broken.length ? [`${broken.length} newly failing`] : [])];

  const verdicts = both.map((one) => compared(track, one, before, after).verdict);
  const count = (verdict) => verdicts.filter((own) => own === verdict).length;
  const times = both.filter(isSpeed);
  const open = both.length > 0 && count("unsure") === both.length;
  const nothing = open ? "too noisy to tell" : count("same") === both.length ? "no change" : "no change found";
  const limit = both.every((one) => !one.check && one.threshold === SITE.threshold) ? `${digits(100 * SITE.threshold)}%` : "their thresholds";
  const details = [
    count("same") > 0 && `${count("same")} of ${plural(both.length, "case")} stayed within ${limit}.`,
    count("unsure") > 0 && `${plural(count("unsure"), "case")} could not be settled in the time given.`,
    count("not paired") > 0 && `${plural(count("not paired"), "case")} had no pairs, so the machine's drift is in their numbers.`,
    times.length > 0 && !open && `On average a call takes ${meanText(meanChange(track, times, before, after) ?? 0)}.`,
    sweptText(scope, before, after),
  ];
  return h(
    "section.headline",
    h("h1", `${scope.label(after)} against ${scope.label(before)}: ${listed(found).replace(/^\d+/, (first) => plural(Number(first), "case")) || nothing}`),
    h("p.lead", details.filter(Boolean).join(" ")),
    h(
      "p.links",
      changes.length > 0 && h("a", { href: pageAddress("changes", { at: scope.label(after), show: "all" }) }, `What changed in ${scope.label(after)}`),
      h("a", { href: pageAddress("upgrade", { a: scope.label(before), b: scope.label(after) }) }, "Should I upgrade?"),
      h("a", { href: pageAddress("compare", { a: scope.label(before), b: scope.label(after) }) }, "The two side by side"),
      failed.length > 0 && h("a", { href: pageAddress("gaps") }, `Why ${plural(failed.length, "case")} failed`),
    ),
  );
}

// The models may feel nothing of what the sweep found.
function sweptText(scope, before, after) {
  const within = scope.findings.filter((one) => one.before >= before && one.after <= after);
  const slower = within.filter((one) => one.size > 0).map((one) => brings(one, [before, after])).filter(Boolean);
  return slower.length > 0 && `The sweep has ${plural(slower.length, "finding")} of slower operators, up to ${factor(Math.exp(Math.max(...slower)))}×.`;
}

function meanText(level) {
  const percent = Math.round(100 * Math.abs(Math.expm1(level)));
  return percent ? `${percent}% ${level > 0 ? "more" : "less"} time` : "the same time";
}

// By what is left of each, and one for each model and revision.
function largestLasting(scope) {
  const all = scope.changes.filter((change) => isWorse(scope.track.cases[change.case], change.size));
  const lasting = all.filter((change) => change.fate !== "undone").sort((one, other) => leftOf(other) - leftOf(one));
  const largest = [...lasting.filter((change) => change.interval), ...lasting.filter((change) => !change.interval)];
  // One cause often shows in each mode and pass of a model.
  const alike = Map.groupBy(largest, (change) => {
    const { family, model } = scope.track.cases[change.case];
    return JSON.stringify([family, model, change.after]);
  });
  return [...alike.values()].map(([change]) => change);
}

function lastingRegressions(scope) {
  const all = scope.changes.filter((change) => isWorse(scope.track.cases[change.case], change.size));
  const largest = largestLasting(scope);
  return h(
    "section",
    h("h2", "The largest regressions that are still there"),
    largest.length > 1 && h("p.hint", "Confirmed ones first, in the order of what is left of them in the newest revision."),
    largest.slice(0, 5).map((change) => changeRow(scope, change, { when: true })),
    !largest.length && h("p.empty", all.length ? "None: each has since recovered." : `None was found on ${scope.track.machine}.`),
    h(
      "p.links",
      all.length > 0 && h("a", { href: pageAddress("changes") }, `All regressions (${all.length})`),
      scope.changes.length > all.length &&
        h("a", { href: pageAddress("changes", { show: "better" }) }, `Improvements (${scope.changes.length - all.length})`),
    ),
  );
}

// Steps that are each under the threshold add up, and show only here.
function sinceFirst(scope, first, newest) {
  const timed = scope.measured.filter((one) => isSpeed(one) && hasValue(one, first) && hasValue(one, newest));
  const verdicts = Map.groupBy(timed, (one) => compared(scope.track, one, first, newest).verdict);
  const found = ["slower", "faster", "same", "unsure"].filter((word) => verdicts.has(word));
  const [a, b] = [first, newest].map(scope.label);
  return found.length > 0 && h(
    "section",
    h("h2", `Since ${a}`),
    h("p", `Timed cases in ${b}: ${listed(found.map((word) => `${verdicts.get(word).length} ${word}`))}. This includes what built up in steps too small to list.`),
    h("p.links", h("a", { href: pageAddress("compare", { a, b }) }, `${b} against ${a}, case by case`)),
  );
}

function speedIndex(scope, revisions) {
  const timed = scope.measured.filter(isSpeed);
  const families = [...Map.groupBy(timed, (one) => one.family)].flatMap(([name, cases]) => {
    const { levels, raw } = meanLevels(cases, revisions);
    const points = [...levels].map(([at, level]) => ({ label: scope.label(at), value: 100 / Math.exp(level) }));
    return points.length > 1 ? [{ name, cases, raw, points }] : [];
  });
  if (!families.length) return null;
  const span = spanOf(families.flatMap(({ points }) => points.toSorted((a, b) => a.value - b.value).filter((_, at) => !at || at === points.length - 1)));
  const card = ({ name, cases, raw, points }) =>
    h(
      "div.card",
      h("h3", h("a", { href: pageAddress("heat", { family: name }) }, name), h("span.index", digits(points.at(-1).value))),
      h("p.hint", `${plural(cases.length, "case")}; ${points[0].label} is 100${raw ? "; from raw times" : ""}`),
      lineChart({ name: `Speed of ${name}`, points, format: (value) => digits(value), height: 140, span }),
    );
  return h(
    "section",
    h("h2", "Speed of each family"),
    h("p.hint", "Higher is faster: 200 is twice the speed of the first revision. It is the geometric mean of the family's timed cases."),
    gradually(h("div.cards"), families, card, 12, "graph"),
  );
}
