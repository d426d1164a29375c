// The pieces that pages are built from. Text only ever enters the page as text.
"use strict";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// `h("p.dim", {id: "x"}, "text")`. The attributes may be left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return filled(element, attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A choice that is kept in the address. `options` are pairs of value and text.
function picker(title, key, options, value = chosen()[key] ?? "") {
  const onchange = (event) => choose({ [key]: event.target.value });
  const known = options.some(([own]) => own === value) ? options : [...options, [value, value]];
  const items = known.map(([own, text]) => new Option(text, own, false, own === value));
  return h("label", h("span", title), h("select", { id: `choose-${key}`, onchange }, items));
}

function section(name, title, ...body) {
  return h("section", { id: `section-${name}` }, h("h2", title), body);
}

// A long list, of which a button shows more. `into` takes the items' elements.
function gradually(into, items, build, first, noun, wrap = (element) => element) {
  let shown = 0;
  const button = h("button.more", { type: "button" });
  const more = (count) => {
    const added = items.slice(shown, shown + count).map((item, index) => build(item, shown + index));
    into.append(...added.flat());
    shown = Math.min(items.length, shown + count);
    button.textContent = `Show more (${plural(items.length - shown, noun)} left)`;
    button.hidden = shown === items.length;
    return added.flat()[0];
  };
  const key = shortKey(noun + more(items.length <= first + 2 ? items.length : first)?.textContent);
  more(Math.max(0, keptLength(key) - shown));
  button.addEventListener("click", () => {
    const added = more(Math.max(first, 50));
    (added.querySelector("summary, a") ?? Object.assign(added, { tabIndex: -1 })).focus();
    keepLength(key, shown);
  });
  return [wrap(into), button];
}

// Its body is built when it is first opened. `name` tells it from the others of its page.
function disclosure(className, name, summary, body) {
  const key = shortKey(name);
  const details = h(`details.${className}`, { id: `row-${key}`, open: listIn("open").includes(key) }, h("summary", summary));
  const fill = () => details.open && details.children.length === 1 && details.append(h("div.body", body()));
  details.addEventListener("toggle", () => {
    fill();
    if (details.isConnected && listIn("open").includes(key) !== details.open) amend(toggled("open", key, details.open));
  });
  fill();
  return details;
}

function headRow(titles) {
  return h("thead", h("tr", titles.map((title) => h("th", { scope: "col" }, title))));
}

// A wide table scrolls by itself, also by keyboard.
function scrolling(name, table) {
  return h("div.scroll", { tabindex: 0, role: "region", "aria-label": name }, table);
}

// On a phone each row becomes a block, in which every cell has its column's title.
function stackedTable(titles, items, cells, first, noun) {
  const row = (item) =>
    h("tr", cells(item).map((cell, at) => h("td", { "data-title": at ? titles[at] : "" }, h("div", cell))));
  return gradually(h("tbody"), items, row, first, noun, (body) => h("table.stacked", headRow(titles), body));
}

function caseLink(scope, one) {
  return h(
    "span.name",
    h("a", { href: pageAddress("case", { case: one.name }) }, titleOf(one)),
    h("small", qualifiersOf(scope.track, one)),
  );
}

function operatorLink(name, where = {}) {
  return h("a", { href: pageAddress("operator", { operator: name, ...where }) }, name);
}

// What changed upstream between two revisions, or else the later one's own commit.
function sourceLink(scope, before, after) {
  const [older, newer] = [before, after].map((at) => scope.track.revisions[at]);
  const link = (href, text) => h("a", { href, rel: "noreferrer" }, text);
  if (!(SITE.upstream && older)) return SITE.commitUrl && link(SITE.commitUrl + newer.commit, newer.parent === older?.commit ? "The commit" : `The last commit, ${newer.label}`);
  const ends = [older, newer].map((one) => encodeURIComponent(one.upstream ?? one.label));
  return link(`${SITE.upstream}/compare/${ends.join("...")}`, `Upstream changes, ${older.label} to ${newer.label}`);
}

function valueMark(scope, one, at) {
  const note = stateAt(scope.track, one, at).caveat ?? carriedText(scope, one, at);
  return [h(`span.value.${originOf(one, at) === null ? "" : "carried"}`, valueAt(scope, one, at)), note && h("small", note)];
}

// The verdict on a step, as every page shows it.
function verdictMark(scope, one, before, after, brief = false) {
  const found = compared(scope.track, one, before, after);
  const [text, more] = verdictTexts(one, found);
  const step = JSON.stringify([one.name, ...[before, after].map((at) => scope.track.revisions[at].commit)]);
  const tone = one.kind !== "count" && TONES[found.verdict];
  return [h(tone ? `b.${tone}` : "span", { "data-step": step }, text), !brief && more && h("small", more)];
}

function commandBox(text) {
  const code = h("code", text);
  const onclick = async (event) => {
    getSelection().selectAllChildren(code);
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    event.target.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (event.target.textContent = "Copy"), 2000);
  };
  return h("div.command", code, h("button", { type: "button", onclick, "aria-live": "polite" }, "Copy"));
}

function factTable(rows) {
  const cells = ([name, before, after]) => [name, before ?? "none", after ?? "none"];
  return h("div.facts", stackedTable(["What", "Before", "After"], rows, cells, 6, "row"));
}

function clearLink() {
  return h("a", { href: addressOf({ ...chosen(), ...Object.fromEntries(FILTERS.map((key) => [key, ""])) }) }, "Clear the filters");
}

// Why a page has nothing to show. `text` is for when neither the filters nor the results are to blame.
function emptyNote(scope, text) {
  const filtered = FILTERS.some((key) => scope.choices[key]);
  const why = h("a", { href: pageAddress("history", { section: "gaps" }) }, "See why");
  if (!scope.cases.length) text = scope.track.cases.length ? "No case matches the filters." : "Only sweeps were measured here.";
  else if (!scope.measured.length) text = ["None of these cases has a number. ", why, "."];
  return h("p.empty", text, filtered && [" ", clearLink(), " to see all cases."]);
}

// Links to the same page on the other machines that have more of something.
function elsewhere(scope, noun, count) {
  const richer = SITE.tracks.filter((track) => count(track) > count(scope.track));
  const link = (track) => h("a", { href: addressOf({ ...chosen(), machine: track.machine, env: track.environment }) }, `${track.machine} has ${plural(count(track), noun)}`);
  return richer.length > 0 && h("p.links.elsewhere", richer.slice(0, 3).map(link));
}
