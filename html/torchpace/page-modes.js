// Which mode is fastest, on the revision To.
"use strict";

const MARKS = { fastest: "★ fastest", tied: "= tied", "may be fastest": "≈ may be fastest" };

// What says that a mode didn't do what its name promises.
function modeNotes(state) {
  return state.notes.flatMap((note) => note.match(/^(unfused|partly eager)/)?.[0] ?? []);
}

function modesPage(scope) {
  const { track } = scope;
  // The mode filter picks a row, which is of no use without the others beside it.
  const wanted = new Set(scope.cases);
  const models = track.modes.filter((model) => Object.values(model.cases).some((index) => wanted.has(track.cases[index])));
  const revisions = scope.line.revisions.filter((at) => models.some((model) => model.standings[at]));
  const at = revisions.findLast((own) => own <= scope.to) ?? revisions[0];
  const ranked = elsewhere(scope, "paired ranking", (own) => own.modes.filter((model) => Object.values(model.standings).some((one) => one.paired)).length);
  if (at === undefined) return [h("h1", "Which mode is fastest"), emptyNote(scope, "No model here was measured in more than one mode."), ranked];
  const shown = models.filter((model) => model.standings[at]);
  return [
    h("h1", `Which mode is fastest on ${scope.label(at)}`),
    at !== scope.to && h("p.empty", `${scope.label(scope.to)} has no modes to compare, so this is ${scope.label(at)}.`),
    h("p.lead", "A first call includes compiling, with empty caches. A name such as legacy-old is a TorchScript executor and its fuser. Unfused means that the fuser made no kernel."),
    gradually(h("div"), shown, (model) => modeCard(scope, model, at), 20, "model"),
    ranked,
  ];
}

function modeCard(scope, { cases, firstCalls, standings }, at) {
  const { track } = scope;
  const { paired, baseline, modes } = standings[at];
  const caseOf = (name) => track.cases[cases[name]];
  const names = Object.keys(cases).filter((name) => stateAt(track, caseOf(name), at)).sort((one, other) => (modes[one]?.ratio ?? Infinity) - (modes[other]?.ratio ?? Infinity));
  const hasFirst = Object.keys(firstCalls).length > 0;
  const cells = (name) => {
    const [one, state, first] = [caseOf(name), stateAt(track, caseOf(name), at), track.cases[firstCalls[name]]];
    const speed = name === baseline ? [valueMark(scope, one, at), h("small", "the baseline")] : modes[name] ? againstBaseline(modes[name], baseline) : [state.status, h("small", state.reason)];
    return [
      [h("a", { href: pageAddress("case", { case: one.name }) }, name), modes[name]?.mark && h("b.mark", ` ${MARKS[modes[name].mark]}`), modeNotes(state).map((note) => h("small", note))],
      speed,
      ...(hasFirst ? [first && hasValue(first, at) ? valueMark(scope, first, at) : "not run"] : []),
    ];
  };
  const first = caseOf(baseline);
  const forms = [...new Set(names.map((name) => caseOf(name).model))];
  const command = commandText(track, "run", scope.label(at), ...Object.keys(modes).flatMap((name) => ["-b", caseOf(name).name]));
  return h(
    "section.card.modes",
    h("h3", forms.length > 1 ? `${listed(forms)}, ${methodText(first)}` : titleOf(first)),
    h("p.hint", qualifiersOf(track, first, ["mode"])),
    stackedTable(["Mode", "Speed", ...(hasFirst ? ["First call"] : [])], names, cells, 20, "mode"),
    !paired && Object.keys(modes).length > 1 &&
      disclosure("plain", `pair ${first.name}`, "Not paired: the machine's drift is in these ratios", () => [h("p.hint", "This ranks them in turns:"), commandBox(command)]),
  );
}

function againstBaseline({ verdict, ratio, low, high }, baseline) {
  if (verdict === "same") return `the same as ${baseline}`;
  if (!low) return `${verdict === "unsure" ? "perhaps" : "about"} ${digits(1 / ratio, 2)}× the speed of ${baseline}`;
  const [figure, range] = ratioParts({ ratio: 1 / ratio, low: 1 / high, high: 1 / low });
  return [`${figure}× the speed of ${baseline}`, h("small", range)];
}
