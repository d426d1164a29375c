// Values, names and verdicts as the page says them.
"use strict";

// For each kind of case: what it measures, and the words for more and for less of its value.
const KINDS = {
  time: { noun: "Time", more: "slower", less: "faster" },
  memory: { noun: "Memory", more: "more memory", less: "less memory" },
  growth: { noun: "Growth", more: "more growth", less: "less growth" },
  rate: { noun: "Throughput", more: "higher", less: "lower" },
  scaling: { noun: "Scaling efficiency", more: "less efficient", less: "more efficient", better: "higher is better" },
  count: { noun: "Count", more: "more", less: "fewer", better: "neither way is better" },
  other: { noun: "Value", more: "higher", less: "lower" },
};
const TONES = { slower: "worse", faster: "better", different: "different" };

function differsText({ text }) {
  return text ? `The output differs: ${text}.` : "From the same seed the two compute different values. Other random numbers or another order of sums are enough for that.";
}

// Scaling is stored upside down, because asv takes more for worse.
function valueText(one, value) {
  if (one.kind === "scaling") return `${Math.round(100 / value)}%`;
  if (scalesOf(one.unit).length || one.unit === "unit") return quantity(value, one.unit);
  return `${quantity(value, one.unit)} ${value === 1 && /^[a-z]+s$/.test(one.unit) ? one.unit.slice(0, -1) : one.unit}`;
}

// The one value that a case has on a revision, on every page.
function valueAt(scope, one, at) {
  const { caveat } = stateAt(scope.track, one, at);
  return `${caveat ? (caveat.startsWith("too low") ? "over " : "about ") : ""}${valueText(one, one.values[at])}`;
}

function carriedText(scope, one, at) {
  const origin = originOf(one, at);
  return origin === null ? "" : `carried over from ${origin < 0 ? "an earlier commit" : scope.label(origin)}`;
}

// Such as "1.25× faster". Both ways the factor is above 1, so that equal changes read alike.
function amount(one, size) {
  return `${factor(Math.exp(Math.abs(size)))}× ${KINDS[one.kind][size > 0 ? "more" : "less"]}`;
}

// A verdict in a few words, and what qualifies it.
function verdictTexts(one, found) {
  const { verdict, ratio, low, size } = found;
  if (found.unchanged) return ["unchanged", "nothing that it runs or reads has changed"];
  if (!CHANGED.includes(verdict)) {
    const upright = one.kind === "scaling" ? reversed(found) : found;
    const [figure, range] = low ? ratioParts(upright) : [ratio && factor(upright.ratio)];
    const isLarge = verdict === "same" && ratio && Math.abs(size) > Math.log1p(SITE.threshold);
    const least = Math.abs(size) > Math.log1p(one.threshold) ? valueText(one, one.floor) : `${digits(100 * one.threshold)}%`;
    const reason = isLarge ? `a change counts from ${least}` : found.reason;
    return [verdict, [figure && (range ? `${figure} (${range})` : figure), reason].filter(Boolean).join(": ")];
  }
  const text = ratio ? amount(one, size) : KINDS[one.kind][size > 0 ? "more" : "less"];
  const range = low && ratioParts(size > 0 ? found : reversed(found))[1];
  return [verdict === "different" ? `different (${text.replace("faster", "quicker")})` : text, range];
}

function plural(count, noun) {
  return `${NUMBER.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function listed(parts) {
  return new Intl.ListFormat("en-GB").format(parts);
}

// With a commit's subject, unless that only repeats its tag.
function revisionText({ label, subject }) {
  return ["", label, `${SITE.project} ${label.replace(/^v/, "")}`].includes(subject) ? label : `${label} ${subject}`;
}

// A change began in a revision only if that one's parent was measured.
function whenText(scope, { before, after }) {
  const [older, newer] = [before, after].map((at) => scope.track.revisions[at]);
  return newer.parent === older.commit ? `in ${newer.label}` : `between ${older.label} and ${newer.label}`;
}

function methodText(one) {
  if (one.check) return one.pass && "model" in one.params ? `${one.check} (${one.pass.replace("_", " ")})` : one.check;
  return one.method.replace(/^(time|track)_/, "").replace(/^memory_/, "memory of ").replaceAll("_", " ");
}

function titleOf(one) {
  return "model" in one.params ? `${one.model}, ${methodText(one)}` : one.name;
}

// The parameters in which the track's measured cases differ. The others would only be noise.
function variedParams(track, one, except = []) {
  track.varied ??= new Map();
  const varies = (name) => {
    if (!track.varied.has(name)) track.varied.set(name, new Set(track.cases.map((other) => other.values && other.params[name]).filter(Boolean)));
    return track.varied.get(name).size > 1 || !track.varied.get(name).has(one.params[name]);
  };
  const own = Object.entries(one.params).filter(([name]) => "model" in one.params && !["model", ...except].includes(name) && varies(name));
  return own.map(([name, value]) => (/^(\d+|True|False|None)$/.test(value) ? `${name} ${value}` : value));
}

// Its class, such as "recurrent.LSTMs", says what a model named "jit" is.
function qualifiersOf(track, one, except) {
  const home = one.benchmark.split(".").slice(0, -1).join(".") || one.family;
  return "model" in one.params ? [home, ...variedParams(track, one, except)].join(" · ") : "";
}

// For a POSIX shell. Case names are full of single quotes, so double ones read better if they will do.
function shellWord(word) {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  return /[$`"\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

function commandText(track, ...words) {
  const several = SITE.tracks.some((one) => one.machine === track.machine && one !== track);
  return ["torchpace", ...words, ...(several ? ["-E", track.environment] : [])].map(shellWord).join(" ");
}
