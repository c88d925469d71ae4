// Two stored runs side by side, the worst first.

// Two results of one series differ by √2 of its noise; three times that is seldom chance.
const BEYOND_NOISE = 3 * Math.SQRT2;
const SMALLEST_CHANGE = 0.02;
const DIFFERENCES = {
  broke: "bad", "not in B": "warn", worse: "bad", higher: "plain", lower: "plain", "still broken": "plain",
  "within noise": "plain", better: "good", fixed: "good", "not in A": "plain",
};

/** How a series differs between two results, either of which may be absent. Null if there is nothing to say. */
function difference(series, a, b) {
  const [state, otherState] = [a, b].map((result) =>
    Number.isFinite(result?.value) ? "ok" : ["ok", "skipped", "missing", undefined].includes(result?.outcome) ? "absent" : "broken");
  const row = { series, a, b, ratio: NaN };
  if (state !== "ok" || otherState !== "ok") {
    const [kind, harm] = {
      "ok broken": ["broke", 3e9], "absent broken": ["broke", 3e9], "ok absent": ["not in B", 2e9],
      "broken broken": ["still broken", -1e9], "broken ok": ["fixed", -2e9], "absent ok": ["not in A", -3e9],
    }[`${state} ${otherState}`] ?? [];
    return kind && { ...row, kind, harm, wholeCase: true };
  }
  const ratio = a.value === b.value ? 1 : a.value > 0 && b.value >= 0 ? b.value / a.value : NaN;
  const size = Math.min(Number.isNaN(ratio) ? Infinity : Math.abs(Math.log(ratio)), 1e6);
  const worse = b.value > a.value === (series.better === "lower");
  const kind = size < Math.max(SMALLEST_CHANGE, BEYOND_NOISE * series.spread || 0) ? "within noise"
    : Number.isNaN(series.spread) ? (b.value > a.value ? "higher" : "lower")
    : worse ? "worse" : "better";
  return { ...row, ratio, kind, harm: (worse ? size : -size) + (kind === "worse" ? 1e7 : kind === "better" ? -1e7 : 0) };
}

async function compareView(route) {
  const catalog = await loadCatalog();
  const { runs } = catalog;
  if (runs.length < 2) {
    return [h("h1", "Compare"), runs.length ? empty("There is only one run so far", "After the next, this page sets them side by side.") : noResults()];
  }
  const named = (name) => runs.findLast((run) => run.id === name || run.label === name);
  const options = [...runs.filter((run) => run.release).reverse(), ...runs.filter((run) => !run.release).reverse()]
    .map((run) => [run.id, runName(run)]);
  const pair = () => {
    const b = named(route.get("b")) ?? named(site.night?.id) ?? runs.at(-1);
    const before = runs.slice(0, b.number);
    const alike = before.findLast((run) => run.origin === b.origin && run.onTrack);
    return [named(route.get("a")) ?? alike ?? before.at(-1) ?? runs[1], b];
  };
  const [controls, matching] = seriesFilters(route, catalog);
  return [
    h("h1", "Compare"),
    await route.region(() => {
      const [a, b] = pair();
      const unknown = ["a", "b"].map((side) => route.get(side)).filter((name) => name && !named(name));
      return [
        toolbar(select(route, "a", "A, before", options, a.id), select(route, "b", "B, after", options, b.id),
          stepButton("swap", "Swap", () => route.set({ a: b.id, b: a.id }))),
        unknown.map((name) => note(badge("warn", "unknown run"), ` This site has no run ${name}, so another is shown.`)),
      ];
    }),
    controls,
    await route.region(() => comparison(route, catalog, pair(), matching())),
  ];
}

async function comparison(route, catalog, [runA, runB], series) {
  const [a, b] = await Promise.all([runA, runB].map((run) => loadRun(catalog, run)));
  const found = series.map((one) => difference(one, a.results.get(one.number), b.results.get(one.number))).filter(Boolean);
  // A case that broke or is absent gets one row, not one for each of its metrics.
  const unique = new Map();
  for (const row of found) {
    const key = row.wholeCase ? `${row.kind} ${row.series.case.number}` : row.series.id;
    if (!unique.has(key) || row.series.metric === "latency") unique.set(key, row);
  }
  const rows = [...unique.values()].sort((first, second) => second.harm - first.harm);
  const kinds = Object.entries(DIFFERENCES).map(([kind, tone]) => [kind, tone, rows.filter((row) => row.kind === kind).length]);
  const only = route.get("only");
  const chip = ([kind, tone, count], place) => (count > 0 || kind === only) && h("button.chip",
    { type: "button", id: `only-${place}`, "aria-pressed": `${kind === only}`, onclick: () => route.set({ only: kind === only ? "" : kind }) },
    badge(tone, `${whole(count)} ${kind}`));
  const side = (name, field) => ({
    name,
    numeric: true,
    key: (row) => row[field]?.value,
    cell: (row) => (row[field] ? resultOf(row[field], row.series.unit) : "–"),
  });
  const reason = (row) => row.kind.includes("broke") && h("small", b.reasons.get(row.series.case.number));
  return [
    toolbar(kinds.map(chip)),
    note(runA.commit && runB.commit && ["From ", commitLink(runA.commit), " to ", commitLink(runB.commit), ". "],
      "Worse and better mean beyond the series' own noise. Higher and lower mean that it has too little history to tell."),
    sortableTable(route, [
      ...seriesColumns(catalog, (row) => row.series, { run: runB.id }),
      side("A", "a"), side("B", "b"),
      { name: "Change", cell: (row) => change(row.ratio), key: (row) => row.ratio, numeric: true, descending: true },
      { name: "Outcome", cell: (row) => [badge(DIFFERENCES[row.kind], row.kind), reason(row)], key: (row) => row.harm, descending: true },
    ], rows.filter((row) => !only || row.kind === only)),
  ];
}
