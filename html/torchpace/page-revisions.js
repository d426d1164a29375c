// Each revision, and what changed in the environment with it.
"use strict";

function revisionsPage(scope) {
  const { track } = scope;
  const line = scope.line.revisions;
  const byRevision = Map.groupBy(scope.changes, (change) => change.after);
  const entry = (place) => {
    const [at, before] = [line[place], line[place - 1]];
    const revision = track.revisions[at];
    const changes = byRevision.get(at) ?? [];
    const worse = changes.filter((change) => isWorse(track.cases[change.case], change.size)).length;
    const link = (count, noun, show) =>
      count > 0 && h("a", { href: pageAddress("changes", { at: revision.label, show }) }, plural(count, noun));
    const source = sourceAddress(scope, before, at);
    return h(
      "section.card.revision",
      h("h2", revision.label),
      h("p.hint", `${dateText(revision)} · ${revision.subject}`),
      h(
        "p.links",
        link(worse, "regression"),
        link(changes.length - worse, "improvement", "better"),
        place > 0 && h("a", { href: pageAddress("compare", { a: scope.label(before), b: revision.label }) }, `Against ${scope.label(before)}`),
        source && h("a", { href: source, rel: "noreferrer" }, SITE.upstream ? "Upstream changes" : "The commit"),
      ),
      place > 0 && environmentChanges(revision, factChanges(track, before, at)),
      wholeEnvironment(track, at),
    );
  };
  return [
    h("h1", "Revisions and their environments"),
    h("p.lead", "Whatever else changed with a revision may be the cause of a change in its speed."),
    gradually(h("div"), [...line.keys()].reverse(), entry, 20, "revision"),
  ];
}

function environmentChanges(revision, rows) {
  if (!rows.length) return h("p.hint", "Nothing changed in the environment.");
  const few = rows.filter(([name]) => !name.endsWith("_commit")).toSorted((one, other) => (one[2] === null) - (other[2] === null)).slice(0, 4);
  const said = few.map(([name, before, after]) => (after === null ? `no ${name}` : `${name} ${after}`));
  const rest = rows.length > few.length ? [`${rows.length - few.length} more`] : [];
  return disclosure("plain", `new ${revision.commit}`, `Now with ${listed([...said, ...rest])}`, () => factTable(rows));
}

function wholeEnvironment(track, at) {
  const rows = () => [...factsAt(track, at)].filter(([, value]) => value !== null);
  return disclosure("plain", track.revisions[at].commit, "The machine, and all that was installed", () =>
    h("div.facts", stackedTable(["What", "Value"], rows(), (row) => row, 100, "row")));
}
