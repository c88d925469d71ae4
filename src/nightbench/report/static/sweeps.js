// Speed and memory against size, for each provider.

/** A select without "All", and the items that have the chosen value. */
function narrowing(route, name, items, read) {
  const values = distinct(items.map(read)).sort(inOrder);
  const chosen = values.includes(route.get(name)) ? route.get(name) : read(items[0]);
  return [select(route, name, name, values, chosen), items.filter((item) => read(item) === chosen)];
}

async function sweepsView(route) {
  const [panels, catalog] = await Promise.all([load(site.files.sweeps), loadCatalog()]);
  if (!panels.length) {
    return [h("h1", "Sweeps"), empty("No sweeps yet", "Cases with a ", h("code", "provider"), " or a ", h("code", "variant"),
      " appear here. Try ", h("code", "nightbench run kernels --profile full"), ".")];
  }
  const lacksMemory = ({ points }) => !metricOf(catalog.cases[points[0][2]], "peak_memory");
  const fullestFirst = [...panels].sort((a, b) => !a.across - !b.across || lacksMemory(a) - lacksMemory(b));
  return [h("h1", "Sweeps"), await route.region(() => {
    const [benchmarks, ofBenchmark] = narrowing(route, "benchmark", fullestFirst, (panel) => `${panel.suite}/${panel.benchmark}`);
    const [hardware, ofHardware] = narrowing(route, "hardware", ofBenchmark, (panel) => panel.hardware);
    const setting = (name) => (panel) => new Map(panel.fixed).get(name);
    const [selects, passing] = filters(route, ofHardware, { mode: setting("mode"), dtype: setting("dtype") });
    const [shown, pager] = paged(route, passing(), 4);
    return [
      toolbar(benchmarks, hardware, selects, shown.some((panel) => panel.across) &&
        select(route, "axes", "axes", [["", "Logarithmic"], ["linear", "Linear"]])),
      shown.length ? shown.map((panel) => sweepPanel(catalog, panel, route.get("axes") === "linear")) : empty("Nothing matches"),
      pager,
    ];
  })];
}

function sweepPanel(catalog, { across, fixed, points }, linear) {
  const cells = points.map(([x, name, number]) => ({ x, name, case: catalog.cases[number] }));
  const figure = (title, metric) => {
    const own = cells.map((cell) => ({ ...cell, series: metricOf(cell.case, metric) })).filter((cell) => cell.series);
    const rows = own.map(({ x, name, series }) => ({ x, name, value: series.value }));
    const kind = !across ? "bars" : linear || rows.some((row) => row.x <= 0 || row.value <= 0) ? "linear" : "log";
    return own.length > 0 && plot(kind, title, rows, own[0].series.unit, { across });
  };
  const metricColumn = (name, metric) => cells.some((cell) => metricOf(cell.case, metric)) && {
    name,
    numeric: true,
    cell: (cell) => {
      const series = metricOf(cell.case, metric);
      return series ? link(resultOf(series, series.unit), ["series", series.id]) : "–";
    },
  };
  const dates = distinct(cells.map((cell) => day(cell.case.series[0].run.timestamp))).sort();
  const lacking = cells.map((cell) => cell.case.series[0].outcome).filter((outcome) => outcome !== "ok");
  const headline = fixed.filter(([name]) => name === "mode" || name === "dtype").map(([, value]) => value);
  const figures = nodes([figure("Time (lower is better)", "latency"), figure("Peak memory (lower is better)", "peak_memory")]);
  return section([...headline, across ? `by ${across}` : "at one size"].join(" · "),
    note(fixed.length > 0 && `${fixed.map((pair) => pair.join("=")).join(", ")}. `,
      `Measured ${distinct([dates[0], dates.at(-1)]).join(" to ")}. `,
      distinct(lacking).map((outcome) => outcomeBadge(outcome, `${lacking.filter((one) => one === outcome).length} ${outcome}`))),
    h("div.columns", figures),
    h("details", { open: !figures.length }, h("summary", "The numbers"), table([
      across && { name: across, cell: (cell) => whole(cell.x), numeric: true },
      { name: "Provider", cell: (cell) => cell.name, wide: true },
      metricColumn("Time", "latency"),
      metricColumn("Peak memory", "peak_memory"),
    ], cells.sort((a, b) => a.x - b.x || inOrder(a.name, b.name)))));
}
