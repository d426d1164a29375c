// Model against mode, on one revision.
"use strict";

function modesPage(scope) {
  const { track } = scope;
  const moded = scope.cases.filter((one) => one.mode && one.kind === "time");
  const rowKey = (one, benchmark = one.benchmark) =>
    JSON.stringify([benchmark, Object.entries(one.params).filter(([name]) => name !== "mode" && name !== "jit")]);
  // The mode filter picks a column, which is of no use without the others beside it.
  const wanted = new Set(moded.map((one) => rowKey(one)));
  const byRow = Map.groupBy(track.cases.filter((one) => one.mode && one.kind === "time"), (one) => rowKey(one));
  const contests = [...byRow]
    .filter(([key, own]) => wanted.has(key) && isSpeed(own[0]) && own.filter((one) => one.values).length > 1)
    .map(([, own]) => own)
    .sort((one, other) => other.length - one.length);
  const revisions = revisionsOf(scope, contests.flat());
  const title = h("h1", "Which mode wins");
  if (!revisions.length) return [title, emptyNote("No model here was measured in more than one mode.")];

  const named = revisionNamed(track, scope.choices.at);
  const at = revisions.includes(named) ? named : revisions.at(-1);
  const modes = [...new Set(contests.flat().map((one) => one.mode))];
  modes.sort((one, other) => (other === "eager") - (one === "eager") || one.localeCompare(other));
  const firstCall = (one) =>
    one.pass === "inference" &&
    byRow.get(rowKey(one, one.benchmark.replace(/\w+$/, "track_first_call")))?.find((other) => other.mode === one.mode);

  const row = (own) => {
    const { ran, close } = standings(own, at);
    const eager = ran.find((one) => one.mode === "eager");
    const cell = (mode) => {
      const one = own.find((other) => other.mode === mode);
      const state = one && stateAt(track, one, at);
      if (!state) return h("td.none.absent", "not run");
      const link = (text) => h("a", { href: pageAddress("case", { case: one.name }) }, text);
      if (state.status !== "ok") return h("td.none", { "data-title": mode }, link(state.status));
      const [first, wins] = [firstCall(one), ran.length > 1 && close.includes(one)];
      const lines = [
        eager && one !== eager && againstEager(one, eager, at),
        first && hasValue(first, at) && `first call ${quantity(rawValue(first, at), "seconds", 2)}`,
        ...state.notes.map((note) => note.match(/^(unfused|partly eager)/)?.[0]),
      ];
      return h(
        `td.${wins ? "wins" : ""}`,
        { "data-title": mode },
        h("div", link(quantity(rawValue(one, at), "seconds", 2)), wins && h("b", close.length > 1 ? " ≈ tied" : " ★ fastest"), lines.map((line) => line && h("small", line))),
      );
    };
    return h("tr", h("th", { scope: "row" }, titleOf(own[0]), h("small", qualifiersOf(track, own[0], ["model", "mode"]))), modes.map(cell));
  };
  const ranked = contests.map((own) => standings(own, at));
  const pair = (ranked.find(({ close }) => close.length > 1) ?? ranked.find(({ ran }) => ran.length > 1))?.ran;
  return [
    title,
    h("p.lead", "The time of a call in each mode, and of its first call, which includes compiling with empty caches.",
      modes.some((mode) => /^(legacy|simple|profiling)-/.test(mode)) && " A name such as legacy-old is a TorchScript executor and its fuser.",
      " Unfused means that the fuser made no kernel."),
    h("div.controls", revisionPicker(scope, "Revision", "at", at, revisions)),
    gradually(h("tbody"), contests, row, 60, "row", (body) => scrolling("Modes", h("table.modes.stacked", headRow(["Model", ...modes]), body))),
    h("p.hint", "These times are as measured, one mode after another, so they differ from those with the drift taken out. Modes that are nearer to the fastest than the machine has drifted are tied with it."),
    pair && "mode" in pair[0].params && [
      h("p.hint", `This measures ${pair[0].mode} against ${pair[1].mode} in pairs:`),
      commandBox(commandText(track, "compare", scope.label(at), "--modes", pair[1].mode, pair[0].mode, "-b", pair[0].name)),
    ],
  ];
}

// The modes that ran, fastest first, and those of them that may be the fastest.
function standings(cases, at) {
  const ran = cases.filter((one) => hasValue(one, at)).sort((one, other) => rawValue(one, at) - rawValue(other, at));
  return { ran, close: ran.filter((one) => Math.log(rawValue(one, at) / rawValue(ran[0], at)) <= doubtOf([one, ran[0]], at)) };
}

function againstEager(one, eager, at) {
  const ratio = rawValue(eager, at) / rawValue(one, at);
  return Math.abs(Math.log(ratio)) > doubtOf([one, eager], at) ? `${digits(ratio, 2)}× eager's speed` : "close to eager";
}

// How far apart, in the logarithm, two cases' raw times may be by chance. Where revisions were
// paired, the drift that was taken out shows how much the machine moves. Without a few days of it
// there is no telling, and a shared machine is assumed.
const UNKNOWN_DRIFT = Math.log(1.5);
const DRIFT_MARGIN = 1.5; // the two cases drift each by itself

function doubtOf(cases, at) {
  const each = cases.map((one) => {
    const drifts = one.drifts.filter((_, own) => one.ties[own]).sort((a, b) => a - b);
    const cut = Math.floor(drifts.length / 10);
    const drift = drifts.length > 6 ? (DRIFT_MARGIN * (drifts.at(-1 - cut) - drifts[cut])) / FINE : UNKNOWN_DRIFT;
    return Math.max(drift, one.halves[at] / FINE, Math.log1p(one.threshold));
  });
  return Math.max(...each);
}
