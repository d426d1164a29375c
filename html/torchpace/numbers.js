// Numbers as the page writes them. `quantity` and `ratioParts` are held to report/digits.py by one
// table of cases, in tests/test_numbers.py.
"use strict";

const NUMBER = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });

// Without trailing zeros.
function digits(value, count = 3) {
  return NUMBER.format(Number(value.toPrecision(count)));
}

function significant(value, count) {
  if (value && !(Math.abs(value) >= 1e-6 && Math.abs(value) < 1e15)) {
    return value.toExponential(Math.max(count - 1, 0)).replace(/([+-])(\d)$/, "$10$2");
  }
  const places = value ? Math.max(0, count - 1 - Math.floor(Math.log10(Math.abs(value)))) : 0;
  const [whole, ...rest] = value.toFixed(places).split(".");
  return [whole.replace(/\B(?=(\d{3})+$)/g, ","), ...rest].join(".");
}

function scalesOf(unit) {
  return Object.hasOwn(SITE.scales, unit) ? SITE.scales[unit] : [];
}

function quantity(value, unit, count = 3) {
  const scales = scalesOf(unit);
  if (!scales.length && Number.isInteger(value) && Math.abs(value) < 1e15) return NUMBER.format(value);
  const rounded = Number(value.toPrecision(count));
  const [scale, name] = scales.find(([least]) => Math.abs(rounded) >= least) ?? scales.at(-1) ?? [1, ""];
  return `${significant(rounded / scale, name === "B" ? 0 : count)} ${name}`.trim();
}

// The ratio, and its interval rounded outward.
function ratioParts({ ratio, low, high, verdict }) {
  if (low === high) return [significant(ratio, 3), "exact"];
  if (high > 1000 * low) return [significant(ratio, 2), "very uncertain"];
  const half = Math.min(ratio - low, high - ratio);
  let places = Math.max(0, -Math.floor(Math.log10(Math.min(half / 2, low))));
  const gap = Math.max(low - 1, 1 - high, 0);
  if (gap && verdict !== "same") places = Math.max(places, Math.min(-Math.floor(Math.log10(gap)), 5));
  const step = 10 ** (places = Math.min(places, 10));
  const ends = [Math.floor(low * step) / step, Math.ceil(high * step) / step];
  return [ratio.toFixed(places), ends.map((end) => end.toFixed(places)).join(" to ")];
}

function factor(ratio) {
  return ratio.toFixed(ratio >= 20 ? 0 : ratio >= 2.5 ? 1 : 2);
}

function signedSeconds(seconds) {
  return `${seconds > 0 ? "+" : seconds < 0 ? "−" : ""}${quantity(Math.abs(seconds), "seconds", 2)}`;
}
