// Model against mode, on one revision.
"use strict";

const MARKS = { fastest: " ★ fastest", tied: " = tied", "may be fastest": " ≈ may be fastest" };

function modesPage(scope) {
  const { track } = scope;
  // The mode filter picks a column, which is of no use without the others beside it.
  const wanted = new Set(scope.cases);
  const rows = track.modes
    .map((row) => ({ ...row, cases: row.cases.map((index) => track.cases[index]) }))
    .filter((row) => row.cases.some((one) => wanted.has(one)));
  const revisions = scope.line.revisions.filter((at) => rows.some((row) => row.standings[at]));
  const title = h("h1", "Which mode wins");
  if (!revisions.length) return [title, withoutCases(scope) || emptyNote("No model here was measured in more than one mode.")];

  const named = revisionNamed(track, scope.choices.at);
  const at = revisions.includes(named) ? named : revisions.at(-1);
  const modes = [...new Set(rows.flatMap((row) => row.cases.map((one) => one.mode)))];
  modes.sort((one, other) => (other === "eager") - (one === "eager") || one.localeCompare(other));
  const ranked = rows.filter((row) => Object.keys(row.standings[at]?.modes ?? {}).length > 1);
  const unpaired = ranked.filter((row) => !row.standings[at].paired);
  const line = (row) =>
    h(
      "tr",
      h("th", { scope: "row" }, titleOf(row.cases[0]), h("small", qualifiersOf(track, row.cases[0], ["model", "mode"])), unpaired.includes(row) && h("small", "not paired")),
      modes.map((mode) => modeCell(track, row, mode, at)),
    );
  return [
    title,
    h("p.lead", "The time of a call in each mode, and of its first call, which includes compiling with empty caches.",
      modes.some((mode) => /^(legacy|simple|profiling)-/.test(mode)) && " A name such as legacy-old is a TorchScript executor and its fuser.",
      " Unfused means that the fuser made no kernel."),
    h("div.controls", revisionPicker(scope, "Revision", "at", at, revisions)),
    gradually(h("tbody"), rows, line, 60, "row", (body) => scrolling("Modes", h("table.modes.stacked", headRow(["Model", ...modes]), body))),
    unpaired.length < ranked.length &&
      h("p.hint", "The modes of a row took turns, so the machine's drift is in none of their ratios. Each time is the baseline's, times that ratio."),
    unpaired.length > 0 && [
      h("p.hint", "In a row that is not paired, the modes were measured one after another. One that is nearer to the fastest than the machine has drifted may be the fastest. This pairs them:"),
      commandBox(commandText(track, "run", scope.label(at), ...unpaired[0].cases.filter((one) => hasValue(one, at)).flatMap((one) => ["-b", one.name]))),
    ],
  ];
}

function modeCell(track, row, mode, at) {
  const one = row.cases.find((other) => other.mode === mode);
  const state = one && stateAt(track, one, at);
  if (!state) return h("td.none.absent", "not run");
  const link = (text) => h("a", { href: pageAddress("case", { case: one.name }) }, text);
  const standing = row.standings[at]?.modes[mode];
  if (!standing) return h("td.none", { "data-title": mode }, link(state.status));
  const first = track.cases[row.firstCalls[mode]];
  const { baseline } = row.standings[at];
  const lines = [
    mode !== baseline && againstBaseline(standing, baseline),
    first && hasValue(first, at) && `first call ${quantity(first.values[at], "seconds", 2)}`,
    ...state.notes.map((note) => note.match(/^(unfused|partly eager)/)?.[0]),
  ];
  return h(
    `td.${standing.mark ? "wins" : ""}`,
    { "data-title": mode },
    h("div", link(quantity(standing.seconds, "seconds")), standing.mark && h("b", MARKS[standing.mark]), lines.map((line) => line && h("small", line))),
  );
}

function againstBaseline({ verdict, ratio, low, high }, baseline) {
  if (verdict === "same") return `the same as ${baseline}`;
  if (!low) return `${verdict === "unsure" ? "perhaps" : "about"} ${digits(1 / ratio, 2)}× ${baseline}'s speed`;
  const [figure, range] = ratioParts({ ratio: 1 / ratio, low: 1 / high, high: 1 / low });
  return `${figure}× ${baseline}'s speed (${range})`;
}
