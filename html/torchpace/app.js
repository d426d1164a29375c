// The frame: pages, the one set of filters, and drawing anew when the address changes.
"use strict";

const PAGES = new Map([
  ["", { title: "What got worse", build: changesPage }],
  ["compare", { title: "From A to B", build: comparePage }],
  ["modes", { title: "Modes", build: modesPage }],
  ["history", { title: "History", build: historyPage }],
  ["case", { build: casePage }],
  ["operator", { build: operatorPage }],
  ["explorer", { build: explorerPage }],
]);

const byId = (id) => document.getElementById(id);
const onPhone = matchMedia("(max-width: 44rem)");
let shownPage = null;

function filtersOf(scope) {
  const { track, choices } = scope;
  const plainly = (values) => [...new Set(values)].map((value) => [value, value]);
  const environments = SITE.tracks.filter((one) => one.machine === track.machine).map((one) => one.environment);
  const facet = (title, key) => {
    const values = plainly(track.cases.map((one) => one[key]).filter(Boolean).sort());
    return (values.length > 1 || choices[key]) && picker(title, key, [["", "All"], ...values]);
  };
  const revisions = [
    ...track.revisions.map((revision) => [revision.label, revisionText(revision).slice(0, 70)]).reverse(),
    ...Object.entries(track.heads).map(([name, at]) => [name, `${name} (branch, at ${scope.label(at)})`]),
  ];
  const revision = (title, key, unset) => {
    const at = Object.hasOwn(track.heads, choices[key]) ? undefined : revisionNamed(track, choices[key]);
    return picker(title, key, [["", unset], ...revisions], at === undefined ? undefined : scope.label(at));
  };
  const controls = h(
    "div.controls",
    picker("Machine", "machine", plainly(SITE.tracks.map((one) => one.machine)), track.machine),
    environments.length > 1 && picker("Environment", "env", plainly(environments), track.environment),
    track.lines.length > 1 && picker("Branch", "branch", plainly(track.lines.map((one) => one.name)), scope.line.name),
    [revision("From", "a", choices.page === "compare" ? "The one before" : "The first"), revision("To", "b", "The newest")],
    [facet("Device", "device"), facet("Mode", "mode"), facet("Pass", "pass")],
  );
  const said = [track.machine, choices.branch, choices.a && `from ${choices.a}`, choices.b && `to ${choices.b}`, choices.device, choices.mode, choices.pass];
  return h("details", { open: !onPhone.matches || byId("filters").firstChild?.open }, h("summary", `Filters: ${said.filter(Boolean).join(", ")}`), controls);
}

// What the address asks for, and this site doesn't have.
function missingText({ track, choices }) {
  if (choices.machine && choices.machine !== track.machine) return `There is no machine ${choices.machine}, so this is ${track.machine}.`;
  const unknown = [choices.a, choices.b].filter((name) => name && revisionNamed(track, name) === undefined);
  return unknown.length > 0 && `${track.machine} has no result for ${listed(unknown)}, so that choice has no effect here.`;
}

function drawPage(scope) {
  const name = PAGES.has(scope.choices.page) ? scope.choices.page : "";
  const tab = ([own, { title }]) => title && h("a", { href: pageAddress(own), "aria-current": own === name && "page" }, title);
  byId("pages").replaceChildren(...[...PAGES].map(tab).filter(Boolean));
  byId("brand").href = pageAddress("");
  // A page about one case or operator is where a search has led, until the visitor types again.
  byId("found").replaceChildren(...(PAGES.get(name).title || document.activeElement === byId("search") ? searchHits(scope) : []));
  const missing = missingText(scope);
  byId("main").replaceChildren(h("div", missing && h("p.empty", missing), PAGES.get(name).build(scope)));
  document.title = `${byId("main").querySelector("h1").textContent} · ${SITE.project}`;
  document.querySelector(".heat")?.parentElement.scrollTo(1e6, 0); // to the newest
}

function footerOf({ track, line, swept }) {
  const facts = factsAt(track, line.revisions.at(-1));
  const counted = (name, noun) => Number(facts.get(name)) > 0 && plural(Number(facts.get(name)), noun);
  const hardware = [...["cpu", "cpu_capability", "gpu"].map((name) => facts.get(name)), counted("num_cpu", "core"), counted("threads", "thread")].filter(Boolean);
  const inSweep = swept.findings.length ? `, and in the sweep from ${digits(100 * swept.findings[0].threshold, 2)}%` : "";
  return [
    `Measured on ${track.machine}${hardware.length ? ` (${hardware.join(", ")})` : ""}; other machines may differ. `,
    track.notRun.device.length > 0 && [h("a", { href: pageAddress("history", { section: "gaps" }) }, `Nothing was run on ${listed(track.notRun.device)}`), ". "],
    `A change counts from ${digits(100 * SITE.threshold)}%${inSweep}. Made with torchpace.`,
  ];
}

function draw() {
  updateOldLink();
  const [focused, scope] = [document.activeElement.id, scopeOf(chosen())];
  const page = ["page", "case", "operator", "section"].map((key) => scope.choices[key]).join();
  const isNew = page !== shownPage;
  if (isNew && shownPage !== null) byId("main").focus({ preventScroll: true });
  byId("search").value = scope.choices.q ?? "";
  byId("filters").replaceChildren(filtersOf(scope));
  drawPage(scope);
  byId("footer").replaceChildren(h("p", footerOf(scope)));
  restoreScroll(isNew);
  if (!isNew && focused) byId(focused)?.focus({ preventScroll: true });
  shownPage = page;
}

byId("brand").textContent = `${SITE.project} performance`;
byId("theme").addEventListener("click", switchTheme);
if (SITE.tracks.length) {
  addEventListener("hashchange", draw);
  onPhone.addEventListener("change", () => (byId("filters").firstChild.open = !onPhone.matches));
  byId("search").addEventListener("input", (event) => {
    amend({ q: event.target.value });
    drawPage(scopeOf(chosen()));
  });
  draw();
} else {
  byId("main").append(
    h("h1", "Nothing to show"),
    h("p.empty", "No stored result is of a commit in this repository and of the benchmarks as they are now. This measures some:"),
    commandBox("torchpace run"),
  );
}
