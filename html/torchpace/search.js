// The one search. It narrows every page, and lists the cases and operators that it finds.
"use strict";

const MOST_HITS = 6;
// What users call a layer, and what the suite or a profile calls it.
const SYNONYMS = [["sdpa", "scaleddotproduct", "scaleddotproductattention", "multiheadattention"], ["interpolate", "upsample"], ["relu", "clampmin"], ["gpu", "cuda"]];

function plain(text) {
  return text.toLowerCase().replaceAll("_", "");
}

// F.dropout, nn.BatchNorm2d and aten::sort become dropout, batchnorm and sort.
function searchWord(word) {
  const name = plain(word).replace(/^(aten::|(torch|nn|functional|f|tensor|aten)\.(\w+\.)*)(?=.)/, "");
  return /\bnn\.[A-Z]/.test(word) ? name.replace(/(?<=.)(\dd|loss)$/, "") : name;
}

function synonymsOf(word) {
  return SYNONYMS.find((names) => names.includes(word)) ?? [word];
}

function searchOf(query = "", track, swept, changesOf) {
  const words = query.split(/[\s,·()]+/).filter(Boolean).map(searchWord);
  const matches = (text) => !words.length || words.every((word) => synonymsOf(word).some((name) => plain(text).includes(name)));
  const blamedIn = (one) => (changesOf.get(one) ?? []).flatMap(blamed).map(({ name }) => name);
  const operatorsOf = (one, index) => [...blamedIn(one), ...Object.keys(swept.uses[index] ?? {})];
  // A layer such as dropout is also looked for under the operators that it has changed through.
  const isLayer = (one) => words.length === 1 && plain(one.model) === words[0] && swept.operators.some((name) => searchWord(name) === words[0]);
  const related = new Set(track.cases.filter(isLayer).flatMap(blamedIn));
  const scripted = (one) => (/^(legacy|simple|profiling|freeze)/.test(one.mode) || /^jit/.test(one.model) ? "scripted TorchScript" : "");
  const textOf = (one) => [one.name, titleOf(one), one.check, one.kind === "growth" ? "leaks" : "", scripted(one)].join(" ");
  return {
    words,
    matches,
    names: (one) => matches(textOf(one)),
    findsCase: (one, index) =>
      !words.length || matches([textOf(one), ...operatorsOf(one, index)].join(" ")) || operatorsOf(one, index).some((name) => related.has(name)),
    operators: () => {
      const known = [...related, ...track.cases.flatMap(operatorsOf), ...swept.findings.map((one) => one.cause), ...swept.operators];
      return [...Map.groupBy(known.filter((name) => related.has(name) || matches(name)), operatorKey).values()].map(([name]) => name);
    },
  };
}

// A sweep calls `sort` or `Tensor.sort` what a profile calls `aten::sort`.
function operatorKey(name) {
  return name.replace(/^(aten::|functional\.|Tensor\.)/, "");
}

// Links to what the search finds, here or else on another machine.
function searchHits(scope) {
  const { words } = scope.search;
  if (!words.length) return [];
  const others = SITE.tracks.filter((track) => track !== scope.track).map((track) => scopeOf({ q: scope.choices.q, machine: track.machine, env: track.environment }));
  const hits = (title, find, link) => {
    const own = [scope, ...others].find((one) => find(one).length);
    if (!own) return null;
    const where = own === scope ? {} : { machine: own.track.machine, env: own.track.environment };
    const more = find(own).length - MOST_HITS;
    const links = find(own).slice(0, MOST_HITS).map((one) => link(own, one, where));
    return h("p.links", h("b", own === scope ? title : `${title} on ${own.track.machine}`), links, more > 0 && h("a", { href: pageAddress("history", where) }, `${NUMBER.format(more)} more, in History`));
  };
  const nearest = (names, text) => names.toSorted((one, other) => plain(text(one)).length - plain(text(other)).length);
  const cases = (own) => [...own.measured].sort((one, other) => own.search.names(other) - own.search.names(one) || Boolean(one.check) - Boolean(other.check));
  const absent = Object.values(scope.track.notRun).flat().filter((value) => words.flatMap(synonymsOf).includes(plain(value)));
  return [
    absent.length > 0 && h("p", `${listed(absent)} was not run on ${scope.track.machine}.`),
    hits("Cases", cases, (own, one, where) => h("a", { href: pageAddress("case", { case: one.name, ...where }) }, [titleOf(one), ...variedParams(own.track, one)].join(", "))),
    hits("Operators", (own) => nearest(own.search.operators(), operatorKey), (own, name, where) => operatorLink(name, where)),
  ].filter(Boolean);
}
