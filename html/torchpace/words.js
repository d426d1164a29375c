// Numbers and names as the page says them.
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

const SCALES = {
  seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
  bytes: [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]],
  "bytes/call": [[1e9, "GB/call"], [1e6, "MB/call"], [1e3, "kB/call"], [1, "B/call"]],
};

const NUMBER = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });

function digits(value, count = 3) {
  return NUMBER.format(Number(value.toPrecision(count)));
}

function quantity(value, unit, count = 3) {
  if (!Object.hasOwn(SCALES, unit)) {
    const number = Number.isInteger(value) ? NUMBER.format(value) : digits(value, count);
    return unit === "unit" ? number : `${number} ${unit}`.trim();
  }
  const size = Math.abs(Number(value.toPrecision(count)));
  const [scale, name] = SCALES[unit].find(([least]) => size >= least) ?? SCALES[unit].at(-1);
  return value ? `${digits(value / scale, count)} ${name}` : "0";
}

// Scaling is stored upside down, because asv takes more for worse.
// A wide interval of the ratio leaves it two digits.
function valueText(one, value, [low, high] = []) {
  const count = high > 1.1 * low ? 2 : 3;
  return one.kind === "scaling" ? `${Math.round(100 / value)}%` : quantity(value, one.unit, count);
}

function factor(ratio) {
  return ratio.toFixed(ratio >= 20 ? 0 : ratio >= 2.5 ? 1 : 2);
}

// Such as "1.25× faster". Both ways the factor is above 1, so that equal changes read alike.
function amount(one, size) {
  return `${factor(Math.exp(Math.abs(size)))}× ${wayOf(one, size)}`;
}

function wayOf(one, size) {
  return KINDS[one.kind][size > 0 ? "more" : "less"];
}

// Rounded outward, but never onto a 1 that it excludes.
function rangeText(low, high) {
  if (low === high) return "exact";
  if (high > 1000 * low) return "very uncertain";
  const gap = Math.max(low - 1, 1 - high);
  const step = 10 ** Math.max(low >= 2.5 ? 1 : 2, gap > 0 ? Math.min(5, -Math.floor(Math.log10(gap))) : 0);
  const ends = [Math.floor(low * step) / step, Math.ceil(high * step) / step];
  return ends.map((end) => end.toFixed(Math.log10(step))).join(" to ");
}

function signedPercent(level) {
  const percent = Math.round(100 * Math.expm1(level));
  return `${percent > 0 ? "+" : percent < 0 ? "−" : ""}${Math.abs(percent)}%`;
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
  const measured = track.cases.filter((other) => other.values);
  track.varied ??= new Map();
  const varies = (name) => {
    if (!track.varied.has(name)) {
      const values = new Set(measured.map((other) => other.params[name]).filter(Boolean));
      track.varied.set(name, values);
    }
    return track.varied.get(name).size > 1 || !track.varied.get(name).has(one.params[name]);
  };
  const own = Object.entries(one.params).filter(([name]) => !except.includes(name) && varies(name));
  const said = ([name, value]) => (/^(\d+|True|False|None)$/.test(value) ? `${name} ${value}` : value);
  return [homeOf(one), ...own.map(said)].join(" · ");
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
