// All that the visitor has chosen lives in the address, after the #. Only the scroll position is
// in the browser's history, for Back.
"use strict";

const FILTERS = ["device", "mode", "pass", "q"];
// These stay through every link and every switch. `a` and `b` are the revisions From and To.
const KEPT = ["machine", "env", "branch", "a", "b", ...FILTERS];
// The pages that links of earlier sites name, and the ones that now have their content.
const MERGED = { changes: "", upgrade: "compare", operators: "history", heat: "history", gaps: "history", revisions: "history" };

history.scrollRestoration = "manual";
let shownAddress = null;

function chosen() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function addressOf(choices) {
  return `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
}

function pageAddress(page, choices = {}) {
  const now = chosen();
  return addressOf({ page, ...Object.fromEntries(KEPT.map((key) => [key, now[key]])), ...choices });
}

function choose(choices) {
  location.hash = addressOf({ ...chosen(), ...choices });
}

// With no new entry in the history, and without drawing.
function amend(choices) {
  history.replaceState(history.state, "", location.pathname + addressOf({ ...chosen(), ...choices }));
  shownAddress = location.hash;
}

function updateOldLink() {
  const { page, at, until, model, family, view, bench, show, q } = chosen();
  const query = Object.fromEntries(new URLSearchParams(location.search));
  if (view || query.case) amend({ page: "explorer", case: query.case, back: query.back, benchmark: bench, view: "", bench: "", params: "" });
  if (at || until) amend({ b: at || until, at: "", until: "" });
  if (page === "changes") amend({ show: show || "worse", ...(at && { a: previousLabel(scopeOf(chosen())) }) });
  if (model || family) amend({ q: [q, model ?? family].join(" ").trim(), model: "", family: "" });
  if (Object.hasOwn(MERGED, page)) amend({ page: MERGED[page], section: page });
}

function shortKey(text) {
  return [...text].reduce((sum, letter) => (Math.imul(sum, 31) + letter.codePointAt(0)) >>> 0, 0).toString(36);
}

function listIn(name) {
  return chosen()[name]?.split(".") ?? [];
}

function toggled(name, key, on) {
  return { [name]: [...listIn(name).filter((other) => other !== key), ...(on ? [key] : [])].join(".") };
}

function keepLength(key, count) {
  amend({ more: [...listIn("more").filter((other) => !other.startsWith(`${key}-`)), `${key}-${count}`].join(".") });
}

function keptLength(key) {
  return Number(listIn("more").find((own) => own.startsWith(`${key}-`))?.split("-")[1]) || 0;
}

function scrollers() {
  return [document.scrollingElement, ...document.querySelectorAll(".scroll")];
}

function keepScroll() {
  if (shownAddress === location.hash) history.replaceState({ scroll: scrollers().map((one) => [one.scrollLeft, one.scrollTop]) }, "");
}

// Where Back left it. A new page starts at its open row, its section or its top.
function restoreScroll(isNewPage) {
  const kept = history.state?.scroll;
  shownAddress = location.hash;
  scrollers().forEach((one, at) => kept?.[at] && one.scrollTo(...kept[at]));
  if (kept || !isNewPage) return;
  scrollTo(0, 0);
  const ids = [`row-${listIn("open").at(-1)}`, `section-${chosen().section}`];
  ids.map((id) => document.getElementById(id)).find(Boolean)?.scrollIntoView();
}

addEventListener("scrollend", keepScroll, true);
for (const name of ["click", "change"]) addEventListener(name, keepScroll, true);
