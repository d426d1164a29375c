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
    const { ran, close, paired } = standings(own, at);
    const eager = ran.find((one) => one.mode === "eager");
    const cell = (mode) => {
      const one = own.find((other) => other.mode === mode);
      const state = one && stateAt(track, one, at);
      if (!state) return h("td.none.absent", "not run");
      const link = (text) => h("a", { href: pageAddress("case", { case: one.name }) }, text);
      if (state.status !== "ok") return h("td.none", { "data-title": mode }, link(state.status));
      const [first, wins] = [firstCall(one), ran.length > 1 && close.includes(one)];
      const baseline = paired && ran.find((other) => other.mode === one.amongModes[at].baseline);
      const time = baseline ? rawValue(baseline, at) * one.amongModes[at].ratio : rawValue(one, at);
      const lines = [
        paired ? againstBaseline(one, at) : eager && one !== eager && againstEager(one, eager, at),
        first && hasValue(first, at) && `first call ${quantity(rawValue(first, at), "seconds", 2)}`,
        ...state.notes.map((note) => note.match(/^(unfused|partly eager)/)?.[0]),
      ];
      return h(
        `td.${wins ? "wins" : ""}`,
        { "data-title": mode },
        h("div", link(quantity(time, "seconds", 2)), wins && h("b", firstPlace(close, paired, at)), lines.map((line) => line && h("small", line))),
      );
    };
    return h("tr", h("th", { scope: "row" }, titleOf(own[0]), h("small", qualifiersOf(track, own[0], ["model", "mode"])), ran.length > 1 && !paired && h("small", "not paired")), modes.map(cell));
  };
  const ranked = contests.map((own) => standings(own, at)).filter(({ ran }) => ran.length > 1);
  const unpaired = ranked.filter(({ paired }) => !paired);
  return [
    title,
    h("p.lead", "The time of a call in each mode, and of its first call, which includes compiling with empty caches.",
      modes.some((mode) => /^(legacy|simple|profiling)-/.test(mode)) && " A name such as legacy-old is a TorchScript executor and its fuser.",
      " Unfused means that the fuser made no kernel."),
    h("div.controls", revisionPicker(scope, "Revision", "at", at, revisions)),
    gradually(h("tbody"), contests, row, 60, "row", (body) => scrolling("Modes", h("table.modes.stacked", headRow(["Model", ...modes]), body))),
    unpaired.length < ranked.length &&
      h("p.hint", "The modes of a row took turns, so the machine's drift is in none of their ratios. Each time is the baseline's, times that ratio."),
    unpaired.length > 0 && [
      h("p.hint", "In a row that is not paired, the modes were measured one after another. One that is nearer to the fastest than the machine has drifted may be the fastest. This pairs them:"),
      commandBox(commandText(track, "run", scope.label(at), ...unpaired.slice(0, 1).flatMap(({ ran }) => ran.flatMap((one) => ["-b", one.name])))),
    ],
  ];
}

// The modes that ran, and those of them that may be the fastest.
function standings(cases, at) {
  const ran = cases.filter((one) => hasValue(one, at)).sort((one, other) => rawValue(one, at) - rawValue(other, at));
  const ranks = ran.map((one) => one.amongModes?.[at]);
  const paired = ranks.every((rank) => rank?.ratio && rank.rotation === ranks[0].rotation) && ranks.some((rank) => rank.place === 1);
  const isClose = (one) => Math.log(rawValue(one, at) / rawValue(ran[0], at)) <= doubtOf([one, ran[0]], at);
  return { ran, paired, close: ran.filter(paired ? (one) => one.amongModes[at].place === 1 : isClose) };
}

function firstPlace(close, paired, at) {
  if (close.length === 1) return " ★ fastest";
  return paired && close.every((one) => one.amongModes[at].tie !== "unsure") ? " = tied" : " ≈ may be fastest";
}

function againstBaseline(one, at) {
  const { baseline, verdict, ratio, low, high } = one.amongModes[at];
  if (one.mode === baseline) return null;
  if (verdict === "same") return `the same as ${baseline}`;
  return `${digits(1 / ratio, 3)}× ${baseline}'s speed (${digits(1 / high, 3)} to ${digits(1 / low, 3)})`;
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
