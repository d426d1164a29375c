// All that the visitor has chosen lives in the address, after the #.
"use strict";

// These stay as the visitor goes from page to page.
const FILTERS = ["machine", "env", "branch", "device", "mode", "pass", "q"];

function chosen() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function addressOf(choices) {
  return `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
}

function pageAddress(page, choices = {}) {
  const now = chosen();
  return addressOf({ page, ...Object.fromEntries(FILTERS.map((key) => [key, now[key]])), ...choices });
}

function choose(choices) {
  location.hash = addressOf({ ...chosen(), ...choices });
}

function explorerAddress(scope, one) {
  const choices = { view: "explore", bench: one.benchmark, machine: scope.track.machine };
  return `explorer.html${addressOf({ ...choices, params: one.explored?.toString() })}`;
}

// What changed upstream between two revisions, or else the later one's own commit.
function sourceAddress(scope, before, after) {
  const [older, newer] = [before, after].map((at) => scope.track.revisions[at]);
  if (SITE.upstream && older) {
    const ends = [older, newer].map((one) => encodeURIComponent(one.upstream ?? one.label));
    return `${SITE.upstream}/compare/${ends.join("...")}`;
  }
  return SITE.commitUrl && SITE.commitUrl + newer.commit;
}
