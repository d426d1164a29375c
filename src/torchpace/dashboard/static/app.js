// The frame: pages, filters, and drawing anew when the address changes.
"use strict";

const PAGES = new Map([
  ["", { title: "Overview", build: overviewPage }],
  ["changes", { title: "Changes", build: changesPage }],
  ["heat", { title: "Heat map", build: heatPage }],
  ["modes", { title: "Modes", build: modesPage }],
  ["compare", { title: "Compare", build: comparePage }],
  ["gaps", { title: "Failed and skipped", build: gapsPage }],
  ["revisions", { title: "Revisions", build: revisionsPage }],
  ["case", { build: casePage }],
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
    history.replaceState(null, "", addressOf({ ...chosen(), q: event.target.value }));
    drawPage(scopeOf(chosen()));
  };
  const controls = h(
    "div.controls",
    picker("Machine", "machine", plain(SITE.tracks.map((one) => one.machine)), track.machine, ["env", "branch"]),
    environments.length > 1 && picker("Environment", "env", plain(environments), track.environment),
    track.lines.length > 1 && picker("Branch", "branch", plain(track.lines.map((one) => one.name)), scope.line.name),
    choices.page !== "case" && [
      [facet("Device", "device"), facet("Mode", "mode"), facet("Pass", "pass")],
      h("label", h("span", "Name contains"), h("input", { id: "choose-q", type: "search", value: choices.q, oninput })),
    ],
  );
  const active = [track.machine, ...FILTERS.slice(1).map((key) => choices[key])].filter(Boolean);
  const open = !onPhone.matches || byId("filters").firstChild?.open;
  return h("details", { open }, h("summary", `Filters: ${active.join(", ")}`), controls);
}

function drawPage(scope) {
  const name = PAGES.has(scope.choices.page) ? scope.choices.page : "";
  const tab = ([own, { title }]) => title && h("a", { href: pageAddress(own), "aria-current": own === name && "page" }, title);
  byId("pages").replaceChildren(...[...PAGES].map(tab).filter(Boolean));
  const machine = scope.choices.machine;
  const missing = machine && machine !== scope.track.machine;
  byId("main").replaceChildren(
    h("div", missing && h("p.empty", `There is no machine ${machine}, so this is ${scope.track.machine}.`), PAGES.get(name).build(scope)),
  );
  document.title = `${byId("main").querySelector("h1").textContent} · ${SITE.project}`;
}

function footerText({ track, line }) {
  const facts = factsAt(track, line.revisions.at(-1));
  const counted = (name, noun) => Number(facts.get(name)) > 0 && plural(Number(facts.get(name)), noun);
  const hardware = [
    ...["cpu", "cpu_capability", "gpu"].map((name) => facts.get(name)),
    ...[counted("num_cpu", "core"), counted("threads", "thread")],
  ].filter(Boolean);
  const threshold = digits(100 * SITE.threshold);
  return `Measured on ${track.machine}${hardware.length ? ` (${hardware.join(", ")})` : ""}; other machines may differ. A change counts from ${threshold}%. Made with torchpace.`;
}

function draw() {
  // An address of the explorer, which has the key `view` where this page has `page`.
  if (chosen().view) return location.replace(`explorer.html${location.hash}`);
  const focused = document.activeElement.id;
  const scope = scopeOf(chosen());
  byId("filters").replaceChildren(filtersOf(scope));
  drawPage(scope);
  byId("footer").textContent = footerText(scope);
  const page = `${scope.choices.page} ${scope.choices.case}`;
  if (shownPage !== null && page !== shownPage) {
    scrollTo(0, 0);
    byId("main").focus({ preventScroll: true });
  } else if (focused) byId(focused)?.focus();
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
