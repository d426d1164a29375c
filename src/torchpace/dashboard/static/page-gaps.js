// Cases without a number, and numbers that come with a warning.
"use strict";

function gapsPage(scope) {
  const { track } = scope;
  const only = revisionNamed(track, scope.choices.at);
  const revisions = only === undefined ? scope.line.revisions : [only];
  const kinds = { failed: new Map(), unfused: new Map(), skipped: new Map(), noted: new Map() };
  for (const one of scope.cases) {
    one.states.forEach(([start, number], run) => {
      const state = track.states[number];
      if (!state || (state.status === "ok" && !state.notes.length)) return;
      const stop = one.states[run + 1]?.[0] ?? Infinity;
      const own = revisions.filter((at) => at >= start && at < stop);
      for (const text of own.length ? (state.status === "ok" ? state.notes : [state.reason]) : []) {
        const reasons = kinds[state.status !== "ok" ? state.status : text.startsWith("unfused") ? "unfused" : "noted"];
        if (!reasons.has(text)) reasons.set(text, new Map());
        reasons.get(text).set(one, [...(reasons.get(text).get(one) ?? []), ...own]);
      }
    });
  }
  const reason = ([text, cases]) => {
    const where = spansText(scope, [...cases.values()].flat());
    const cells = ([one, own]) => [caseLink(scope, one), spansText(scope, own)];
    return disclosure(
      "reason",
      text,
      [h("span", text), h("small", `${plural(cases.size, "case")} · ${where}`)],
      () => stackedTable(["Case", "Revisions"], [...cases], cells, 20, "case"),
    );
  };
  const section = (title, hint, reasons) =>
    reasons.size > 0 &&
    h("section", h("h2", title), h("p.hint", hint), gradually(h("div"), [...reasons].sort((a, b) => b[1].size - a[1].size), reason, 20, "reason"));
  const labels = scope.line.revisions.toReversed().map((at) => [scope.label(at), scope.label(at)]);
  const lost = lostCases(scope, "In the sweep", scope.swept.sweeps.filter(({ before, after }) => [undefined, before, after].includes(only)));
  return [
    h("h1", "Failed, skipped and unfused"),
    h("div.controls", picker("Revision", "at", [["", "All"], ...labels], only === undefined ? "" : scope.label(only))),
    section("Failed", "These should have run, and did not.", kinds.failed),
    lost,
    section("Unfused", "These have a number, but the fuser that their mode names did nothing.", kinds.unfused),
    section("Skipped", "These can't run on this machine or revision.", kinds.skipped),
    section("Other notes", "These have a number, with something to know about it.", kinds.noted),
    !lost && Object.values(kinds).every((reasons) => !reasons.size) &&
      (withoutCases(scope, false) || emptyNote("Nothing failed, and no skip or warning was recorded.")),
  ];
}

// Such as "v1 to v3 and v7".
function spansText(scope, revisions) {
  const [wanted, spans] = [new Set(revisions), []];
  if (wanted.size > 1 && wanted.size === scope.line.revisions.length) return "every revision";
  scope.line.revisions.forEach((at, place, line) => {
    if (wanted.has(at) && wanted.has(line[place - 1])) spans.at(-1)[1] = at;
    else if (wanted.has(at)) spans.push([at]);
  });
  const texts = (spans.length ? spans : [[revisions[0]]]).map((span) => span.map(scope.label).join(" to "));
  return listed(texts.length > 4 ? [`${texts.length - 3} earlier times`, ...texts.slice(-3)] : texts);
}
