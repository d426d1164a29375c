// The whole history of one case, or of one operator.
"use strict";

function casePage(scope) {
  const { track, line, choices } = scope;
  const index = track.cases.findIndex((other) => other.name === choices.case);
  if (index < 0) return noSuchCase(scope);
  const one = track.cases[index];
  const revisions = revisionsOf(scope, [one]);
  const changes = (scope.changesOf.get(one) ?? []).toReversed();
  const hasRate = one.isSpeed && !one.method.startsWith("track_") && revisions.every((at) => one.values[at] > 0);
  // Commits that carry one value over share a row.
  const rows = [];
  for (const at of line.revisions.filter((own) => stateAt(track, one, own))) {
    const origin = originOf(one, at);
    if (origin !== null && rows.length && origin === originOf(one, rows[0][0])) rows[0].push(at);
    else rows.unshift([at]);
  }
  const cells = ([at, ...rest]) => {
    const [state, before] = [stateAt(track, one, at), revisions.findLast((own) => own < at)];
    const name = rest.length ? h("span.carried", `${plural(rest.length + 1, "commit")}, ${scope.label(at)} to ${scope.label(rest.at(-1))}`) : h(originOf(one, at) === null ? "b" : "span.carried", revisionText(track.revisions[at]));
    const notes = [one.newMethod?.includes(at) && "measured in another way from here on", ...state.notes].filter(Boolean);
    return [
      name,
      hasValue(one, at) ? valueMark(scope, one, at) : state.status,
      hasValue(one, at) && before !== undefined && verdictMark(scope, one, before, at),
      ...(one.onGpu ? [gpuText(one.onGpu[at])] : []),
      withCode(state.reason ?? notes.join("; ")),
    ];
  };
  return [
    h("h1", titleOf(one)),
    "model" in one.params && h("p.lead", h("code", one.name)),
    revisions.length > 0 && [
      hasRate && h("div.controls", picker("Show", "as", [["", "Time"], ["rate", "Throughput"]])),
      h("div.card", caseChart(scope, one, revisions, null, hasRate && choices.as === "rate")),
      h("p.links", explorerLink(one)),
    ],
    changes.length > 0 && section("changes", "Where it changed", changeList(scope, changes, 20)),
    operatorsUsed(scope, scope.swept.uses[index] ?? {}),
    section("revisions", "Each revision", stackedTable(["Revision", KINDS[one.kind].noun, "Against the one before", ...(one.onGpu ? ["On the GPU"] : []), "Notes"], rows, cells, 30, "row")),
  ];
}

function noSuchCase(scope) {
  const { track, choices } = scope;
  const revisions = (own) => own.cases.find((one) => one.name === choices.case)?.values?.filter((value) => value !== null).length ?? 0;
  return [h("h1", "No such case"), h("p.empty", `${track.machine} has no result for ${choices.case ?? "a case without a name"}.`), elsewhere(scope, "result", revisions)];
}

function gpuText(gpu) {
  if (!gpu) return "";
  const range = (ends, unit) => ends && `${[...new Set(ends.map((end) => digits(end, 4)))].join(" to ")} ${unit}`;
  const facts = [gpu.name, range(gpu.sm_clock_mhz, "MHz"), range(gpu.temperature_c, "°C"), range(gpu.power_w, "W")];
  return [gpu.seconds && `busy for ${quantity(gpu.seconds, "seconds")}`, h("small", facts.filter(Boolean).join(", "))];
}

function operatorsUsed(scope, shares) {
  const byCause = Map.groupBy(bySize(scope.swept.findings.map(summedUp)).filter((one) => one.size > 0 && !isMostlyGone(one)), (finding) => finding.cause);
  const cells = ([name, share]) => [
    h("span.name", operatorLink(name)),
    `${digits(100 * share, 2)}%`,
    byCause.get(name)?.slice(0, 3).map((one) => h("div", `up to ${amount(TIMED, one.size)} ${whenText(scope, one)}`, h("small", [...new Set(one.cases.map(({ type }) => type))].sort().join(", ")))),
  ];
  const rows = Object.entries(shares).sort(([, one], [, other]) => other - one);
  return rows.length > 0 && section("operators", "The operators that it uses", h("p.hint", OTHER_INPUTS), stackedTable(["Operator", "Share of its time", "Its regressions that are still there"], rows, cells, 8, "operator"));
}

function operatorPage(scope) {
  const name = scope.choices.operator ?? "";
  const isIt = (other) => operatorKey(other ?? "") === operatorKey(name);
  if (!SITE.tracks.some((track) => scopeOf({ machine: track.machine, env: track.environment }).search.operators().some(isIt))) {
    return [h("h1", "No such operator"), h("p.empty", `No sweep or profile has ${name || "an operator without a name"}.`)];
  }
  const { findings, parts } = changesByOperator(scope)(name);
  const changes = parts.map((part) => ({ ...part, found: verdictOn(scope, part.change) }));
  const cells = ({ change, operator }) => {
    const one = scope.track.cases[change.case];
    const part = [`${digits(100 * operator.share, 2)}% of it`, h("small", `${signedSeconds(operator.delta_seconds)} a call, ${operator.change}`)];
    return [caseLink(scope, one), [verdictMark(scope, one, change.before, change.after, true), h("small", whenText(scope, change))], part];
  };
  const isProfiled = Object.keys(scope.swept.uses).length > 0;
  const noUsers = isProfiled ? "No stored model spends 0.5% of its time in it. An operator that only calls others has no time of its own." : "Which models use it is not known here, as they are profiled with a sweep.";
  return [
    h("h1", name),
    !findings.length && !changes.length && h("p.empty", `On ${scope.track.machine} no change${["a", "b", "device", "mode", "pass"].some((key) => scope.choices[key]) ? " that the filters leave" : ""} is put down to it.`),
    findings.length > 0 && section("findings", "By itself", findingList(scope, findings)),
    sweepsElsewhere(scope),
    changes.length > 0 && section("changes", "Cases that changed through it", stackedTable(["Case", "The case's change", "The operator's part"], bySize(changes), cells, 8, "case")),
    modelsUsing(scope, name, 20) || (findings.length > 0 && modelsUsing(scope, findings[0].cause, 20)) || h("p.hint", noUsers),
  ];
}
