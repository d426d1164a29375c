// Questions to the published data. A revision is its place in the track's list.
"use strict";

const FINE = 10000; // logarithms come as whole multiples of its inverse

// The part of the data that the filters leave.
function scopeOf(choices) {
  const ofMachine = SITE.tracks.filter((track) => track.machine === choices.machine);
  const tracks = ofMachine.length ? ofMachine : SITE.tracks;
  const track = tracks.find((one) => one.environment === choices.env) ?? tracks[0];
  const line = track.lines.find((one) => one.name === choices.branch) ?? track.lines[0];
  const words = (choices.q ?? "").toLowerCase().split(/[\s,·]+/);
  const cases = track.cases.filter(
    (one) =>
      ["device", "mode", "pass"].every((key) => !choices[key] || one[key] === choices[key]) &&
      words.every((word) => one.name.toLowerCase().includes(word)),
  );
  const wanted = new Set(cases);
  return {
    choices,
    track,
    line,
    cases,
    measured: cases.filter((one) => one.values),
    changes: line.changes.filter((change) => wanted.has(track.cases[change.case])),
    label: (at) => track.revisions[at].label,
  };
}

// A branch's name, a tag, or the start of a hash.
function revisionNamed(track, name) {
  if (Object.hasOwn(track.heads, name)) return track.heads[name];
  const at = track.revisions.findIndex((one) => one.label === name || one.commit.startsWith(name));
  return name && at >= 0 ? at : undefined;
}

function stateAt(track, one, at) {
  const run = one.states.findLast(([start]) => start <= at);
  return run && run[1] !== null ? track.states[run[1]] : null;
}

function hasValue(one, at) {
  return (one.values?.[at] ?? null) !== null;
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

// Known only of revisions that took turns.
function outputDiffers(one, ...ends) {
  return one.outputDiffers.some((pair) => pair.every((at) => ends.includes(at)));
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

// One case on two revisions. Without pairs that tie them only a count has a verdict.
function compared(one, before, after) {
  const values = [one.values[before], one.values[after]];
  const judged = one.verdicts.find(([older, newer]) => older === before && newer === after);
  if (judged) {
    const [, , verdict, ratio, low, high] = judged;
    return { values: [values[0], ratio ? values[0] * ratio : values[1]], verdict, ratio, low, high };
  }
  const ratio = values[0] > 0 && values[1] > 0 ? values[1] / values[0] : null;
  if (Math.abs(values[1] - values[0]) < one.floor) return { values, ratio, verdict: "same" };
  if (one.check && !ratio) return { values, ratio, verdict: values[1] > values[0] ? "slower" : "faster" };
  if (!areTied(one, before, after)) {
    const exact = one.kind === "count" && ["faster", "same", "slower"][1 + Math.sign(values[1] - values[0])];
    return { values, ratio, verdict: exact || null };
  }
  const width = Math.exp(Math.hypot(one.halves[before], one.halves[after]) / FINE);
  const [low, high, limit] = [ratio / width, ratio * width, 1 + one.threshold];
  let verdict = low >= 1 / limit && high <= limit ? "same" : "unsure";
  if (low > 1 && ratio > limit) verdict = "slower";
  if (high < 1 && ratio < 1 / limit) verdict = "faster";
  return { values, ratio, low, high, verdict };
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
