// One case over the whole history.
"use strict";

function casePage(scope) {
  const { track, line, choices } = scope;
  const index = track.cases.findIndex((other) => other.name === choices.case);
  if (index < 0) {
    return [h("h1", "No such case"), h("p.empty", `${track.machine} has no result for ${choices.case ?? "a case without a name"}.`)];
  }
  const one = track.cases[index];
  const revisions = revisionsOf(scope, [one]);
  const changes = line.changes.filter((change) => change.case === index).reverse();
  const hasRate = isSpeed(one) && !one.method.startsWith("track_") && revisions.every((at) => one.values[at] > 0);
  const cells = (at) => {
    const state = stateAt(track, one, at);
    const method = one.newMethod?.includes(at) ? ["measured in another way from here on"] : [];
    const said = state.status === "ok" ? [carriedText(scope, one, at), ...method, ...state.notes].filter(Boolean).join("; ") : `${state.status}: ${state.reason}`;
    const values = hasValue(one, at) ? [one.ties[at] && valueText(one, one.values[at]), valueText(one, rawValue(one, at))] : [];
    return [h("b", scope.label(at)), values[0] || "", values[1], ...(one.onGpu ? [gpuText(one.onGpu[at])] : []), said];
  };
  const tried = line.revisions.filter((at) => stateAt(track, one, at)).reverse();
  return [
    h("h1", titleOf(one)),
    "model" in one.params && h("p.lead", h("code", one.name)),
    revisions.length > 0 && [
      hasRate && h("div.controls", picker("Show", "as", [["", "Time"], ["rate", "Throughput"]])),
      h("div.card", caseChart(scope, one, revisions, null, hasRate && choices.as === "rate")),
      !one.check && h("p.links", explorerLink(scope, one)),
    ],
    changes.length > 0 &&
      h("section", h("h2", "Where it changed"), gradually(h("div"), changes, (change) => changeRow(scope, change, { when: true }), 20, "change")),
    operatorsUsed(scope, scope.swept.uses[index] ?? {}),
    h("section", h("h2", "Each revision"), stackedTable(["Revision", "Drift taken out", "As measured", ...(one.onGpu ? ["On the GPU"] : []), "Notes"], tried, cells, 30, "revision")),
  ];
}

function gpuText(gpu) {
  if (!gpu) return "";
  const range = (ends, unit) => ends && `${[...new Set(ends.map((end) => digits(end, 4)))].join(" to ")} ${unit}`;
  const facts = [gpu.name, range(gpu.sm_clock_mhz, "MHz"), range(gpu.temperature_c, "°C"), range(gpu.power_w, "W")];
  return [gpu.seconds && `busy for ${quantity(gpu.seconds, "seconds")}`, h("small", facts.filter(Boolean).join(", "))];
}

function operatorsUsed(scope, shares) {
  const byCause = Map.groupBy(scope.swept.findings, (finding) => finding.cause);
  const cells = ([name, share]) => [
    h("span.name", operatorLink(name)),
    `${digits(100 * share, 2)}%`,
    lastingSlowdowns(byCause.get(name) ?? []).slice(0, 3).map((one) =>
      h("div", `up to ${amount(TIMED, brings(one))} since ${scope.label(one.after)}`, h("small", one.types.join(", ")))),
  ];
  const rows = Object.entries(shares).sort(([, one], [, other]) => other - one);
  return rows.length > 0 && h("section", h("h2", "The operators that it uses"), h("p.hint", OTHER_INPUTS), stackedTable(["Operator", "Share of its time", "By itself, it is still"], rows, cells, 8, "operator"));
}
