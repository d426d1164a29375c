// Values and names as the page says them.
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

const DIFFERS = "“Output differs” means that from the same seed the two compute different values. Other random numbers or another order of sums are enough for that.";

function differsText({ text }) {
  return text ? `The output differs: ${text}.` : DIFFERS;
}

// Scaling is stored upside down, because asv takes more for worse.
function valueText(one, value) {
  if (one.kind === "scaling") return `${Math.round(100 / value)}%`;
  if (scalesOf(one.unit).length || one.unit === "unit") return quantity(value, one.unit);
  return `${quantity(value, one.unit)} ${value === 1 && /^[a-z]+s$/.test(one.unit) ? one.unit.slice(0, -1) : one.unit}`;
}

// Such as "1.25× faster". Both ways the factor is above 1, so that equal changes read alike.
function amount(one, size) {
  return `${factor(Math.exp(Math.abs(size)))}× ${wayOf(one, size)}`;
}

function wayOf(one, size) {
  return KINDS[one.kind][size > 0 ? "more" : "less"];
}

function plural(count, noun) {
  return `${NUMBER.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function listed(parts) {
  return new Intl.ListFormat("en-GB").format(parts);
}

function dateText(revision) {
  return new Date(revision.date).toISOString().slice(0, 10);
}

function methodText(one) {
  return one.method.replace(/^(time|track)_/, "").replace(/^memory_/, "memory of ").replaceAll("_", " ");
}

function titleOf(one) {
  if (one.check && "model" in one.params) return `${one.model}, ${one.check} (${one.pass.replace("_", " ")})`;
  return "model" in one.params ? `${one.model}, ${methodText(one)}` : one.name;
}

// Such as "recurrent.LSTMs", which says what a model named "jit" is.
function homeOf(one) {
  return one.benchmark.split(".").slice(0, -1).join(".") || one.family;
}

// The parameters in which the track's measured cases differ. The others would only be noise.
function qualifiersOf(track, one, except = ["model"]) {
  if (!("model" in one.params)) return "";
  track.varied ??= new Map();
  const varies = (name) => {
    if (!track.varied.has(name)) {
      const values = new Set(track.cases.map((other) => other.values && other.params[name]).filter(Boolean));
      track.varied.set(name, values);
    }
    return track.varied.get(name).size > 1 || !track.varied.get(name).has(one.params[name]);
  };
  const own = Object.entries(one.params).filter(([name]) => !except.includes(name) && varies(name));
  const said = ([name, value]) => (/^(\d+|True|False|None)$/.test(value) ? `${name} ${value}` : value);
  return [homeOf(one), ...own.map(said)].join(" · ");
}

// What a search looks through, beside the operators in a case's explanations.
function wordsOf(one) {
  const scripted = /^(legacy|simple|profiling|freeze)/.test(one.mode ?? "") || /^jit/.test(one.model);
  return [one.name, titleOf(one), homeOf(one), one.check, scripted && "scripted TorchScript"].filter(Boolean).join(" ");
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
