// The frame: pages, filters, and drawing anew when the address changes.
"use strict";

const PAGES = new Map([
  ["", { title: "Overview", build: overviewPage }],
  ["upgrade", { title: "Should I upgrade?", build: upgradePage }],
  ["changes", { title: "Changes", build: changesPage }],
  ["operators", { title: "Operators", build: operatorsPage }],
  ["heat", { title: "Heat map", build: heatPage }],
  ["modes", { title: "Modes", build: modesPage }],
  ["compare", { title: "Compare", build: comparePage }],
  ["gaps", { title: "Failed and skipped", build: gapsPage }],
  ["revisions", { title: "Revisions", build: revisionsPage }],
  ["case", { build: casePage }],
  ["operator", { build: operatorPage }],
]);

const byId = (id) => document.getElementById(id);
const onPhone = matchMedia("(max-width: 44rem)");
let shownPage = null;

function filtersOf(scope) {
  const { track, choices } = scope;
  const plain = (values) => [...new Set(values)].map((value) => [value, value]);
  const environments = SITE.tracks.filter((one) => one.machine === track.machine).map((one) => one.environment);
  const facet = (title, key) => {
    const values = plain(track.cases.map((one) => one[key]).filter(Boolean).sort());
    return (values.length > 1 || choices[key]) && picker(title, key, [["", "All"], ...values]);
  };
  const oninput = (event) => {
    amend({ q: event.target.value });
    byId("filters").querySelector("summary").textContent = filtersText(track, chosen());
    drawPage(scopeOf(chosen()));
  };
  const cleared = Object.fromEntries(REVISIONS.map((key) => [key, ""]));
  const controls = h(
    "div.controls",
    picker("Machine", "machine", plain(SITE.tracks.map((one) => one.machine)), track.machine, { ...cleared, env: "", branch: "" }),
    environments.length > 1 && picker("Environment", "env", plain(environments), track.environment, cleared),
    track.lines.length > 1 && picker("Branch", "branch", plain(track.lines.map((one) => one.name)), scope.line.name),
    !["case", "operator"].includes(choices.page) && [
      [facet("Device", "device"), facet("Mode", "mode"), facet("Pass", "pass")],
      h("label", h("span", "Search"), h("input", { id: "choose-q", type: "search", placeholder: "model or operator", value: choices.q, oninput })),
    ],
  );
  const open = !onPhone.matches || byId("filters").firstChild?.open;
  return h("details", { open }, h("summary", filtersText(track, choices)), controls);
}

function filtersText(track, choices) {
  return `Filters: ${[track.machine, ...FILTERS.slice(1).map((key) => choices[key])].filter(Boolean).join(", ")}`;
}

// What the address asks for, and this site doesn't have.
function missingText({ track, choices }) {
  if (choices.machine && choices.machine !== track.machine) return `There is no machine ${choices.machine}, so this is ${track.machine}.`;
  const asked = { upgrade: ["a", "b"], compare: ["a", "b"], heat: ["until"], changes: ["at"], modes: ["at"], gaps: ["at"] };
  const names = (Object.hasOwn(asked, choices.page) ? asked[choices.page] : []).map((key) => choices[key]);
  const unknown = names.filter((name) => name && revisionNamed(track, name) === undefined);
  return unknown.length > 0 && `${track.machine} has no result for ${listed(unknown)}, so that choice is left out.`;
}

function drawPage(scope) {
  const name = PAGES.has(scope.choices.page) ? scope.choices.page : "";
  const tab = ([own, { title }]) => title && h("a", { href: pageAddress(own), "aria-current": own === name && "page" }, title);
  byId("pages").replaceChildren(...[...PAGES].map(tab).filter(Boolean));
  byId("brand").href = pageAddress("");
  explorerLink(scope, null, byId("explorer"));
  const missing = missingText(scope);
  byId("main").replaceChildren(h("div", missing && h("p.empty", missing), PAGES.get(name).build(scope)));
  document.title = `${byId("main").querySelector("h1").textContent} · ${SITE.project}`;
}

function footerText({ track, line, swept }) {
  const facts = factsAt(track, line.revisions.at(-1));
  const counted = (name, noun) => Number(facts.get(name)) > 0 && plural(Number(facts.get(name)), noun);
  const hardware = [
    ...["cpu", "cpu_capability", "gpu"].map((name) => facts.get(name)),
    ...[counted("num_cpu", "core"), counted("threads", "thread")],
  ].filter(Boolean);
  const threshold = digits(100 * SITE.threshold);
  const inSweep = swept.findings.length ? `, and in the sweep from ${digits(100 * swept.findings[0].threshold, 2)}%` : "";
  return `Measured on ${track.machine}${hardware.length ? ` (${hardware.join(", ")})` : ""}; other machines may differ. A change counts from ${threshold}%${inSweep}. Made with torchpace.`;
}

function draw() {
  // An address of the explorer, which has the key `view` where this page has `page`.
  if (chosen().view) return location.replace(`explorer.html${location.hash}`);
  const focused = document.activeElement.id;
  const scope = scopeOf(chosen());
  byId("filters").replaceChildren(filtersOf(scope));
  drawPage(scope);
  byId("footer").textContent = footerText(scope);
  const page = `${scope.choices.page} ${scope.choices.case} ${scope.choices.operator}`;
  const isNew = page !== shownPage;
  document.querySelector(".heat")?.parentElement.scrollTo(1e6, 0); // to the newest
  if (!restorePlace(isNew) && isNew) scrollTo(0, 0);
  if (isNew && shownPage !== null) byId("main").focus({ preventScroll: true });
  else if (focused) byId(focused)?.focus({ preventScroll: true });
  shownPage = page;
}

byId("brand").textContent = `${SITE.project} performance`;
byId("theme").addEventListener("click", switchTheme);
if (SITE.tracks.length) {
  addEventListener("hashchange", draw);
  onPhone.addEventListener("change", () => (byId("filters").firstChild.open = !onPhone.matches));
  draw();
} else {
  byId("main").append(
    h("h1", "Nothing to show"),
    h("p.empty", "No stored result is of a commit in this repository and of the benchmarks as they are now. This measures some:"),
    commandBox("torchpace run"),
  );
}
