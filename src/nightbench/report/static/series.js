// The list of series, and one series over time.

const backendOf = ({ params }) => params.get("variant") ?? params.get("provider") ?? params.get("backend");
const seriesLink = (series, query) => link(breakable(fullName(series)), ["series", series.id], query);
const resultOf = ({ value, outcome }, unit) => (outcome === "ok" ? quantity(value, unit) : outcomeBadge(outcome));

function seriesFilters(route, catalog) {
  const [selects, passing] = filters(route, catalog.series, {
    suite: (one) => one.case.suite,
    hardware: (one) => one.case.hardware,
    backend: (one) => backendOf(one.case),
    dtype: (one) => one.case.params.get("dtype") ?? one.case.params.get("weights"),
    mode: (one) => one.case.params.get("mode"),
    metric: (one) => one.metric,
  });
  const matching = () => {
    const matches = searcher(route);
    return passing().filter((one) => matches(() => `${fullName(one)} ${one.metric} ${one.case.hardware}`));
  };
  return [toolbar(searchBox(route, "such as: bert latency"), selects), matching];
}

const seriesColumns = (catalog, read, query) => [
  { name: "Case", cell: (row) => seriesLink(read(row), query), key: (row) => fullName(read(row)), wide: true },
  textColumn("Metric", (row) => read(row).metric),
  catalog.cases.some((one) => one.hardware !== catalog.cases[0].hardware) && textColumn("Hardware", (row) => read(row).case.hardware),
];

async function seriesListView(route) {
  const catalog = await loadCatalog();
  if (!catalog.series.length) return [h("h1", "Series"), noResults()];
  const [controls, matching] = seriesFilters(route, catalog);
  const concern = (one) => (one.flagged ? 0 : { ok: 2, skipped: 3 }[one.outcome] ?? 1);
  const columns = [
    ...seriesColumns(catalog, (one) => one),
    {
      name: "Latest",
      numeric: true,
      key: (one) => one.value,
      cell: (one) => [one.flagged && [badge("bad", "finding"), " "], resultOf(one, one.unit)],
    },
    catalog.runs.length > 1 && { name: "Last 30", cell: (one) => sparkline(catalog.sparkOf(one)) },
    catalog.series.some((one) => one.spread >= 0) && {
      name: "Noise",
      numeric: true,
      descending: true,
      key: (one) => one.spread,
      cell: (one) => (one.spread >= 0 ? `${(100 * one.spread).toFixed(1)}%` : "–"),
    },
    { name: "Measured", cell: (one) => day(one.run.timestamp), key: (one) => one.run.timestamp },
  ];
  return [
    h("h1", "Series"),
    controls,
    await route.region(() => sortableTable(route, columns, matching().sort((a, b) => concern(a) - concern(b)))),
  ];
}

async function seriesView(route) {
  if (!route.path[1]) return seriesListView(route);
  loadCharts().catch(() => {}); // to have them meanwhile; the chart reports a failure
  const catalog = await loadCatalog();
  const series = catalog.byId.get(route.path[1]);
  if (!series) return notFound("series", "It may not have been measured in the runs that this site covers.");
  const past = await loadHistory(catalog, series);
  const chosen = () => {
    const place = past.points.findIndex((point) => point.run.id === (route.get("run") || series.run.id));
    return place < 0 ? past.points.length - 1 : place;
  };
  const step = (by) => past.points[chosen() + by] && (() => route.set({ run: past.points[chosen() + by].run.id }));
  const newest = past.points.at(-1).run.timestamp;
  const ranges = [["", "All"], ...[90, 30].filter((days) => past.points[0].run.timestamp < newest - days * DAY).map((days) => [`${days}`, `${days} days`])];
  let figure, drawnDays;
  const holder = await route.region(() => {
    if (drawnDays !== route.get("days")) {
      drawnDays = route.get("days");
      const points = past.points.filter((point) => !(drawnDays > 0) || point.run.timestamp >= newest - drawnDays * DAY);
      figure = seriesChart(series, { ...past, points }, (point) => route.set({ run: point.run.id }));
    }
    figure.choose(past.points[chosen()]);
    return figure;
  });
  const onkeydown = (event) => {
    const by = !event.altKey && !event.metaKey && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by) step(by)?.();
  };
  const metricLink = (one) =>
    h("a", { href: href(["series", one.id]), "aria-current": one === series && "page" }, spaced(one.metric));
  return [
    h("p.crumbs", link("Series", "series"), " › ", link(series.case.suite, "series", { suite: series.case.suite }), ` › ${series.case.hardware}`),
    h("h1", breakable(series.case.name)),
    toolbar(h("nav.tabs", { "aria-label": "Metrics" }, series.case.series.map(metricLink)), ranges.length > 1 && select(route, "days", "range", ranges)),
    h("div", { id: "history", tabindex: 0, role: "group", "aria-label": "Chart. The arrow keys choose a point.", onkeydown }, holder),
    await route.region(async () => section("The chosen point",
      past.points.length > 1 && toolbar(
        select(route, "run", "run", past.points.map(({ run }) => [run.id, runName(run)]).reverse(), past.points[chosen()].run.id),
        stepButton("earlier", "‹ Earlier", step(-1)),
        stepButton("later", "Later ›", step(1))),
      await pointFacts(catalog, series, past, chosen()))),
    past.findings.length > 0 && section("Findings", table([
      { name: "Kind", cell: (one) => link(one.kind, ["finding", one.id]) },
      { name: "Change", cell: (one) => one.what, wide: true },
      { name: "Since", cell: (one) => day(one.time) },
      { name: "State", cell: (one) => one.state },
    ], past.findings)),
  ];
}
