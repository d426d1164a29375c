// Questions to the published data. A track is a machine in one environment, and a revision is its
// place in the track's list.
"use strict";

const FINE = 10000; // logarithms come as whole multiples of its inverse
const LEAST_SHARE = 0.1;
const CHANGED = ["slower", "faster", "different"];

// The part of the data that the visitor's choices leave. `from` is undefined unless it was chosen.
function scopeOf(choices) {
  const ofMachine = SITE.tracks.filter((track) => track.machine === choices.machine);
  const hasCase = (track) => track.cases.some((one) => one.name === choices.case);
  const tracks = ofMachine.length ? ofMachine : [SITE.tracks.find(hasCase) ?? SITE.tracks[0]];
  const track = tracks.find((one) => one.environment === choices.env) ?? tracks[0];
  const line = track.lines.find((one) => one.name === choices.branch) ?? track.lines[0];
  const swept = track.swept[line.swept];
  const changesOf = Map.groupBy(line.changes, (change) => track.cases[change.case]);
  const search = searchOf(choices.q, track, swept, changesOf);
  const fits = (one) => ["device", "mode", "pass"].every((key) => !choices[key] || one[key] === choices[key]);
  const cases = track.cases.filter((one, index) => fits(one) && search.findsCase(one, index));
  const keepsSwept = (name, cause = "") =>
    (!choices.mode || choices.mode === "eager") &&
    (!choices.device || name.includes(`'${choices.device}'`)) &&
    (!choices.pass || name.includes(`time_${choices.pass}(`)) &&
    search.matches(`${cause} ${name}`);
  const narrowed = (finding) => summedUp({ ...finding, cases: finding.cases.filter(({ name }) => keepsSwept(name, finding.cause)) });
  const revisions = [...new Set([...line.revisions, ...swept.sweeps.flatMap((one) => [one.before, one.after])])].sort((a, b) => a - b);
  const [from, to] = [revisionNamed(track, choices.a), revisionNamed(track, choices.b) ?? revisions.at(-1)];
  return {
    ...{ choices, track, line, swept, changesOf, search, cases, keepsSwept, revisions, from, to },
    measured: cases.filter((one) => one.values),
    changes: cases.flatMap((one) => changesOf.get(one) ?? []),
    findings: swept.findings.map(narrowed).filter(Boolean),
    // Whether a step that ends in this revision lies between From and To.
    spans: (after) => after > Math.min(from ?? -1, to) && after <= Math.max(from ?? -1, to),
    label: (at) => track.revisions[at].label,
  };
}

// A branch's name, a tag, or the start of a hash.
function revisionNamed(track, name) {
  if (Object.hasOwn(track.heads, name)) return track.heads[name];
  const tests = [(one) => one.label === name, (one) => one.label === `v${name}`, (one) => one.commit.startsWith(name)];
  return name ? tests.map((test) => track.revisions.findIndex(test)).find((at) => at >= 0) : undefined;
}

// The last one before To that has what To has: the suite's cases, or else a sweep.
function previousOf({ line, revisions, to }) {
  return (line.revisions.includes(to) ? line.revisions : revisions).findLast((at) => at < to);
}

function previousLabel(scope) {
  return scope.track.revisions[previousOf(scope)]?.label;
}

function stateAt(track, one, at) {
  const run = one.states.findLast(([start]) => start <= at);
  return run && run[1] !== null ? track.states[run[1]] : null;
}

function hasValue(one, at) {
  return (one.values?.[at] ?? null) !== null;
}

// The revisions of the line on which any of these cases has a value.
function revisionsOf(scope, cases) {
  return scope.line.revisions.filter((at) => cases.some((one) => hasValue(one, at)));
}

// The revision on which a value was measured, if it was carried over. -1 if that one is not here.
function originOf(one, at) {
  return one.origins?.findLast(([start]) => start <= at)?.[1] ?? null;
}

// Known only of revisions that took turns. It has a `text` unless it is of a score or an earlier release.
function outputDiffers(one, ...ends) {
  const isOfEnds = (pair) => pair.slice(0, 2).every((at) => ends.some((end) => (originOf(one, end) ?? end) === at));
  const found = one.outputDiffers.find(isOfEnds);
  return found && { text: found[2] };
}

// Where two revisions are in a case's string of verdicts. See dashboard/verdict_table.py.
function pairIndex(track, older, newer) {
  const count = track.complete.length;
  track.inComplete ??= new Map(track.complete.map((at, place) => [at, place]));
  track.inMore ??= new Map(track.morePairs.map((pair, place) => [`${pair}`, (count * (count - 1)) / 2 + place]));
  const [one, other] = [older, newer].map((at) => track.inComplete.get(at));
  return one === undefined || other === undefined ? track.inMore.get(`${older},${newer}`) : (other * (other - 1)) / 2 + one;
}

// One case on two revisions that have a value. Every verdict and ratio on the page is from here.
// The verdict is Python's. `size` is a logarithm, or just a sign where there is no ratio.
function compared(track, one, before, after) {
  if (before > after) return reversed(compared(track, one, after, before));
  const origins = [before, after].map((at) => originOf(one, at) ?? at);
  if (origins[0] === origins[1] && origins[0] >= 0) return { verdict: "same", size: 0, unchanged: true };
  const [old, now] = [one.values[before], one.values[after]];
  const sized = (found) => ({ ...found, size: found.ratio ? Math.log(found.ratio) : Math.sign(now - old) });
  const judged = one.judged.find(([older, newer]) => older === before && newer === after);
  if (judged) return sized({ verdict: judged[2], ratio: judged[3], low: judged[4], high: judged[5], ...judged[6] });
  const verdict = SITE.verdicts[one.verdicts[pairIndex(track, before, after)]] ?? "not judged";
  const hasRatio = old > 0 && now > 0 && [before, after].every((at) => !stateAt(track, one, at).caveat);
  const ratio = hasRatio ? now / old : null;
  if (!ratio || !one.ties[before] || one.ties[before] !== one.ties[after]) return sized({ verdict, ratio });
  const half = Math.hypot(one.halves[before], one.halves[after]) / FINE;
  const error = half && one.drifts && CHANGED.includes(verdict) ? SITE.sizeError : 0;
  const [low, high] = [-1, 1].map((way) => Math.log(ratio) + way * half).map((end, at) => Math.exp(end + (2 * at - 1) * error * Math.abs(end)));
  return sized({ verdict, ratio, low, high });
}

function reversed({ verdict, size, ratio, low, high, ratios, ...rest }) {
  const other = { slower: "faster", faster: "slower", different: "slower" }[verdict] ?? verdict;
  const inverse = (value) => value && 1 / value;
  return { ...rest, verdict: other, size: -size, ratio: inverse(ratio), low: inverse(high), high: inverse(low), ratios: ratios?.map(inverse) };
}

function verdictOn(scope, change) {
  return (change.found ??= compared(scope.track, scope.track.cases[change.case], change.before, change.after));
}

// `slower`, `faster` or `different`, also for one that is only suspected.
function wayOfChange(scope, change) {
  const { verdict } = verdictOn(scope, change);
  return CHANGED.includes(verdict) ? verdict : change.size > 0 !== scope.track.cases[change.case].higherIsBetter ? "slower" : "faster";
}

// The changes of a case that lie between two revisions, in either order.
function changesBetween(scope, one, ...ends) {
  return (scope.changesOf.get(one) ?? []).filter((change) => change.after > Math.min(...ends) && change.after <= Math.max(...ends));
}

// The operators that have a part in a change worth naming.
function blamed(change) {
  return change.why?.operators.filter((operator) => operator.share >= LEAST_SHARE) ?? [];
}

// By the size that is shown. Changes have theirs from `verdictOn`.
function bySize(items) {
  const size = (one) => Math.abs((one.found ?? one).size);
  return items.toSorted((one, other) => size(other) - size(one));
}

// Of a change or a finding: less than half of it is left.
function isMostlyGone({ size, now }) {
  return Math.abs(now) < Math.abs(size) / 2;
}

function lastingFirst(items) {
  return bySize(items).sort((one, other) => isMostlyGone(one) - isMostlyGone(other));
}

// The machine and what was installed. Each revision lists only what differs from the one before.
function factsAt(track, at) {
  return new Map(track.revisions.slice(0, at + 1).flatMap((revision) => Object.entries(revision.facts)));
}

// Rows of name, before and after, with the tracked project's own packages first.
function factChanges(track, before, after) {
  const [older, newer] = [factsAt(track, before), factsAt(track, after)];
  const rank = (name) => (name.startsWith(SITE.project) ? 0 : /^(nvidia|cuda)-/.test(name) ? 2 : 1);
  return [...new Set([...older.keys(), ...newer.keys()])]
    .map((name) => [name, older.get(name) ?? null, newer.get(name) ?? null])
    .filter(([, one, other]) => one !== other)
    .sort(([one], [other]) => rank(one) - rank(other) || one.localeCompare(other));
}
