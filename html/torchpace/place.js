// Where the visitor is on a page. Open rows and the lengths of lists are in the address, for a link
// to bring back. How far the page is scrolled is in the history, for Back.
"use strict";

history.scrollRestoration = "manual";

function shortKey(text) {
  return [...text].reduce((sum, letter) => (Math.imul(sum, 31) + letter.codePointAt(0)) >>> 0, 0).toString(36);
}

function listIn(name) {
  return chosen()[name]?.split(".") ?? [];
}

// With no new entry in the history, and without drawing.
function amend(choices) {
  history.replaceState(history.state, "", addressOf({ ...chosen(), ...choices }));
}

function keepOpen(key, open) {
  if (listIn("open").includes(key) === open) return;
  amend({ open: [...listIn("open").filter((other) => other !== key), ...(open ? [key] : [])].join(".") });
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
  history.replaceState({ scroll: scrollers().map((one) => [one.scrollLeft, one.scrollTop]) }, "");
}

// Returns whether there was a place to go back to.
function restorePlace(isNewPage) {
  const kept = history.state?.scroll;
  scrollers().forEach((one, at) => kept?.[at] && one.scrollTo(...kept[at]));
  const opened = isNewPage && !kept && document.getElementById(`row-${listIn("open").at(-1)}`);
  if (opened) opened.scrollIntoView();
  return Boolean(kept || opened);
}

addEventListener("scrollend", keepScroll, true);
for (const name of ["click", "change"]) addEventListener(name, keepScroll, true);
