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

// A choice that is kept in the address. `options` are pairs of value and text. `also` is set with it.
function picker(title, key, options, value = chosen()[key] ?? "", also = {}) {
  const onchange = (event) => choose({ ...also, [key]: event.target.value });
  const known = options.some(([own]) => own === value) ? options : [...options, [value, value]];
  const items = known.map(([own, text]) => new Option(text, own, false, own === value));
  return h("label", h("span", title), h("select", { id: `choose-${key}`, onchange }, items));
}

function revisionPicker(scope, title, key, at, revisions = scope.line.revisions, also = {}) {
  const options = revisions.toReversed().map((own) => [scope.label(own), scope.label(own)]);
  return picker(title, key, options, scope.label(at), also);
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
    more(Math.max(first, 50)).querySelector("summary, a")?.focus();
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
    if (details.isConnected) keepOpen(key, details.open);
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

function operatorLink(name) {
  return h("a", { href: pageAddress("operator", { operator: name, q: "" }) }, name);
}

function joined(elements) {
  return elements.flatMap((one, at) => (at ? [", ", one] : [one]));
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

// Why a page has nothing to show, if that is not the page's own doing.
function withoutCases(scope, needsNumbers = true) {
  if (!scope.cases.length) return emptyNote(scope.track.cases.length ? "No case matches the filters." : "Only sweeps were measured here.");
  const why = h("a", { href: pageAddress("gaps") }, "See why");
  return needsNumbers && !scope.measured.length && emptyNote("None of these cases has a number. ", why, ".");
}

function emptyNote(...text) {
  const filtered = ["device", "mode", "pass", "q"].some((key) => chosen()[key]);
  const cleared = addressOf({ ...chosen(), device: "", mode: "", pass: "", q: "" });
  return h("p.empty", text, filtered && [" ", h("a", { href: cleared }, "Clear the filters"), " to see all cases."]);
}
