// Questions to the published data. A revision is its place in the track's list.
"use strict";

const FINE = 10000; // logarithms come as whole multiples of its inverse
const LEAST_SHARE = 0.1;

// The part of the data that the filters leave.
function scopeOf(choices) {
  const ofMachine = SITE.tracks.filter((track) => track.machine === choices.machine);
  const tracks = ofMachine.length ? ofMachine : SITE.tracks;
  const track = tracks.find((one) => one.environment === choices.env) ?? tracks[0];
  const line = track.lines.find((one) => one.name === choices.branch) ?? track.lines[0];
  const words = (choices.q ?? "").toLowerCase().split(/[\s,·()]+/).filter(Boolean);
  const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
  const changesOf = Map.groupBy(line.changes, (change) => track.cases[change.case]);
  const searched = (one) =>
    [wordsOf(one), ...(changesOf.get(one) ?? []).flatMap(blamed).map((operator) => operator.name)].join(" ");
  const cases = track.cases.filter(
    (one) =>
      ["device", "mode", "pass"].every((key) => !choices[key] || one[key] === choices[key]) &&
      (!words.length || matches(searched(one))),
  );
  const swept = track.swept[line.swept];
  const keepsSwept = (name, cause = "") =>
    (!choices.mode || choices.mode === "eager") &&
    (!choices.device || name.includes(`'${choices.device}'`)) &&
    (!choices.pass || name.includes(`time_${choices.pass}(`)) &&
    matches(`${cause} ${name}`);
  const wanted = new Set(cases);
  return {
    choices,
    track,
    line,
    cases,
    measured: cases.filter((one) => one.values),
    changes: line.changes.filter((change) => wanted.has(track.cases[change.case])),
    changesOf,
    matches,
    swept,
    keepsSwept,
    findings: swept.findings.filter((one) => one.cases.some(({ name }) => keepsSwept(name, one.cause))),
    label: (at) => track.revisions[at].label,
  };
}

// A branch's name, a tag, or the start of a hash.
function revisionNamed(track, name) {
  if (Object.hasOwn(track.heads, name)) return track.heads[name];
  const tests = [(one) => one.label === name, (one) => one.label === `v${name}`, (one) => one.commit.startsWith(name)];
  return name ? tests.map((test) => track.revisions.findIndex(test)).find((at) => at >= 0) : undefined;
}

function stateAt(track, one, at) {
  const run = one.states.findLast(([start]) => start <= at);
  return run && run[1] !== null ? track.states[run[1]] : null;
}

function hasValue(one, at) {
  return (one.values?.[at] ?? null) !== null;
}

// The revision on which a value was measured, if it was carried over. -1 if that one is not here.
function originOf(one, at) {
  return one.origins?.findLast(([start]) => start <= at)?.[1] ?? null;
}

function carriedText(scope, one, at) {
  const origin = originOf(one, at);
  return origin === null ? "" : `carried over from ${origin < 0 ? "an earlier commit" : scope.label(origin)}`;
}

function rawValue(one, at) {
  return one.values[at] * Math.exp(one.drifts[at] / FINE);
}

// Whether no revision lies between the two, measured or not.
function areNeighbours(track, before, after) {
  return track.revisions[after].parent === track.revisions[before].commit;
}

function areTied(one, before, after) {
  return one.ties[before] > 0 && one.ties[before] === one.ties[after];
}

// Known only of revisions that took turns. It has a `text` unless it is of a score or an earlier release.
function outputDiffers(one, ...ends) {
  const isOfEnds = (pair) => pair.slice(0, 2).every((at) => ends.some((end) => (originOf(one, end) ?? end) === at));
  const found = one.outputDiffers.find(isOfEnds);
  return found && { text: found[2] };
}

// Quicker, but with another result.
function isDifferent(one, size, ...ends) {
  return Boolean(outputDiffers(one, ...ends)?.text) && !isWorse(one, size);
}

// The revisions of the line on which any of these cases has a value.
function revisionsOf(scope, cases) {
  return scope.line.revisions.filter((at) => cases.some((one) => hasValue(one, at)));
}

// A compiler's first call is a time too, but no part of a model's speed.
function isSpeed(one) {
  return one.isSpeed;
}

function isWorse(one, size) {
  return size > 0 !== one.higherIsBetter;
}

// What the newest revision has left of a change, as an absolute logarithm.
function leftOf(change) {
  return Math.min(Math.abs(change.size), Math.abs(change.now));
}

// The operators that have a part in a change worth naming.
function blamed(change) {
  return change.why?.operators.filter((operator) => operator.share >= LEAST_SHARE) ?? [];
}

// Where two revisions are in a case's string of verdicts. See dashboard/verdict_table.py.
function pairIndex(track, older, newer) {
  const count = track.complete.length;
  track.inComplete ??= new Map(track.complete.map((at, place) => [at, place]));
  track.inMore ??= new Map(track.morePairs.map((pair, place) => [`${pair}`, (count * (count - 1)) / 2 + place]));
  const [one, other] = [older, newer].map((at) => track.inComplete.get(at));
  return one === undefined || other === undefined ? track.inMore.get(`${older},${newer}`) : (other * (other - 1)) / 2 + one;
}

// One case on two revisions that have a value. Its `verdict` is Python's, or null if that gave none.
// `way` is 1 for more, -1 for less and otherwise 0.
function compared(track, one, before, after) {
  if (before > after) return reversed(compared(track, one, after, before));
  const values = [one.values[before], one.values[after]];
  const judged = one.judged.find(([older, newer]) => older === before && newer === after);
  const verdict = SITE.verdicts[one.verdicts[pairIndex(track, before, after)]] ?? judged?.[2] ?? null;
  const found = { values, verdict, way: /slower/.test(verdict) - /faster/.test(verdict) };
  const origins = [before, after].map((at) => originOf(one, at) ?? at);
  if (origins[0] === origins[1] && origins[0] >= 0) return { ...found, verdict: "same", ratio: 1, low: 1, high: 1 };
  if (judged) return { ...found, ratio: judged[3], low: judged[4], high: judged[5] };
  const ratio = values[0] > 0 && values[1] > 0 ? values[1] / values[0] : null;
  const width = Math.exp(Math.hypot(one.halves[before], one.halves[after]) / FINE);
  return areTied(one, before, after) ? { ...found, ratio, low: ratio / width, high: ratio * width } : { ...found, ratio };
}

function reversed({ values, verdict, way, ratio, low, high }) {
  const other = verdict?.replace(/slower|faster/, (word) => (word === "slower" ? "faster" : "slower")) ?? null;
  return { values: values.toReversed(), verdict: other, way: -way, ratio: ratio && 1 / ratio, low: high && 1 / high, high: low && 1 / low };
}

// The changes of a case that lie between two revisions, in either order.
function changesBetween(scope, one, ...ends) {
  const [older, newer] = [Math.min(...ends), Math.max(...ends)];
  return (scope.changesOf.get(one) ?? []).filter((change) => change.after > older && change.after <= newer);
}

// The mean logarithm of these cases' ratios, if any has one.
function meanChange(track, cases, before, after) {
  const both = cases.filter((one) => hasValue(one, before) && hasValue(one, after));
  const sizes = both.map((one) => compared(track, one, before, after).ratio).filter(Boolean).map(Math.log);
  return sizes.length ? sizes.reduce((sum, size) => sum + size) / sizes.length : undefined;
}

// The mean log time of these cases on each revision, against their first. Each case carries on
// from where the mean stood when it was last measured, so one that comes or goes moves nothing.
function meanLevels(cases, revisions) {
  const levels = new Map();
  const last = cases.map(() => -1);
  let level = 0;
  let raw = false;
  for (const at of revisions) {
    let [sum, count, present] = [0, 0, false];
    cases.forEach((one, index) => {
      if (!(one.values[at] > 0)) return;
      const before = last[index];
      if (before >= 0) {
        sum += levels.get(before) + Math.log(one.values[at] / one.values[before]);
        count += 1;
        raw ||= !areTied(one, before, at);
      }
      last[index] = at;
      present = true;
    });
    if (count) level = sum / count;
    if (present) levels.set(at, level);
  }
  return { levels, raw };
}

// The machine and what was installed. Each revision lists only what differs from the one before.
function factsAt(track, at) {
  const facts = new Map();
  for (const revision of track.revisions.slice(0, at + 1)) {
    for (const [name, value] of Object.entries(revision.facts)) facts.set(name, value);
  }
  return facts;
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

function bySize(changes) {
  return changes.toSorted((one, other) => Math.abs(other.size) - Math.abs(one.size));
}
