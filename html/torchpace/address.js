// All that the visitor has chosen lives in the address, after the #.
"use strict";

// These stay as the visitor goes from page to page.
const FILTERS = ["machine", "env", "branch", "device", "mode", "pass", "q"];
const KEPT = [...FILTERS, "a", "b"];
// These name a revision, which another machine may not have.
const REVISIONS = ["at", "until", "a", "b"];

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

// The explorer rewrites what follows the #, so the way back goes before it.
function explorerAddress(scope, one) {
  const query = new URLSearchParams({ back: location.hash.slice(1), ...(one && { case: one.name }) });
  const graph = one && { view: "explore", bench: one.benchmark, params: one.explored?.toString() };
  return `explorer.html?${query}${addressOf({ ...graph, machine: scope.track.machine })}`;
}

// Opening a row changes the address without drawing anything, so the link is made on the way out.
function explorerLink(scope, one, link = h("a", "Open in the explorer")) {
  const point = () => (link.href = explorerAddress(scope, one));
  link.onpointerdown = link.onfocus = link.onclick = point;
  point();
  return link;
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
