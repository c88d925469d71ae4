// Text generation, ranked for each kind of hardware.

const RANKED_METRICS = [
  /^decode.*(second|throughput)$/, /throughput$|per_second$/, /^time_to_first_token$/, /^time_per/, /^latency$/,
  /^peak_memory$/, /energy/, /^load/,
];

async function leaderboardView(route) {
  const [numbers, catalog] = await Promise.all([load(site.files.leaderboard), loadCatalog()]);
  if (!numbers.length) {
    return [h("h1", "Leaderboard"), empty("No LLM results yet", "Measure them with ", h("code", "nightbench run llm"),
      ", or import optimum-benchmark's reports.")];
  }
  const all = numbers.map((number) => catalog.cases[number]);
  return [h("h1", "Leaderboard"), await route.region(() => {
    const [hardware, cases] = narrowing(route, "hardware", all, (one) => one.hardware);
    const names = distinct(cases.flatMap((one) => [...one.params.keys()])).filter((name) => name !== "model");
    const varies = (name) => cases.some((one) => one.params.get(name) !== cases[0].params.get(name));
    const [varying, fixed] = [names.filter(varies), names.filter((name) => !varies(name))];
    const model = (one) => one.params.get("model") ?? one.benchmark;
    // A parameter's filter has a prefix, so that its name cannot be taken for one of the page's own.
    const [selects, passing] = filters(route, cases, {
      model,
      ...Object.fromEntries(varying.map((name) => [`by ${spaced(name)}`, (one) => one.params.get(name)])),
    });
    const measured = new Map(cases.flatMap((one) => one.series.map((series) => [series.metric, series])));
    const metrics = distinct(RANKED_METRICS.flatMap((pattern) => [...measured.keys()].filter((name) => pattern.test(name))));
    const valueOf = (one, metric) => metricOf(one, metric)?.value ?? NaN;
    const metricColumn = (metric) => ({
      name: spaced(metric),
      numeric: true,
      descending: measured.get(metric).better === "higher",
      key: (one) => valueOf(one, metric),
      cell: (one) => {
        const series = metricOf(one, metric);
        return series ? link(resultOf(series, series.unit), ["series", series.id]) : "–";
      },
    });
    const [first] = metrics;
    const merit = (one) => valueOf(one, first) * (measured.get(first)?.better === "higher" ? 1 : -1) || -Infinity;
    const dates = distinct(cases.map((one) => day(one.series[0].run.timestamp))).sort();
    return [
      toolbar(hardware, selects),
      note(first && `Ranked by ${spaced(first)}; a heading sorts by its column. `,
        fixed.length > 0 && `All have ${fixed.map((name) => `${name}=${cases[0].params.get(name)}`).join(", ")}. `,
        !metrics.some((name) => name.includes("energy")) && "Energy was not measured on this hardware. ",
        `Measured ${distinct([dates[0], dates.at(-1)]).join(" to ")}.`),
      sortableTable(route, [
        textColumn("Model", model),
        ...varying.map((name) => textColumn(spaced(name), (one) => one.params.get(name))),
        ...metrics.map(metricColumn),
      ], passing().sort((a, b) => merit(b) - merit(a) || 0)),
    ];
  })];
}
