// Each suite's backends side by side, and their trends.

const MEASURES = [
  { key: "latency", name: "Geomean speedup", unit: "×", show: factor },
  { key: "compile_time", name: "Compile time", unit: "s", show: (value) => quantity(value, "s") },
  { key: "peak_memory", name: "Peak memory", unit: "B", show: (value) => quantity(value, "B") },
];

const groupPath = (group) => ["suite", group.suite, group.hardware, group.mode, group.providers.join(" ")];
const groupName = (group) =>
  [group.suite, group.mode, group.hardware, group.providers.join(", ")].filter(Boolean).join(" · ");
const percent = (share) => `${Math.floor(share * 1000) / 10}%`;

async function suitesView(route) {
  const groups = await load(site.files.suites);
  if (!groups.length) return [h("h1", "Suites"), noResults()];
  const [selects, passing] = filters(route, groups, {
    suite: (group) => group.suite,
    hardware: (group) => group.hardware,
    mode: (group) => group.mode,
  });
  return [
    h("h1", "Suites"),
    toolbar(selects),
    await route.region(() => {
      const [shown, pager] = paged(route, passing(), 20);
      const sections = shown.map((group) => section(link(groupName(group), groupPath(group)), groupTable(group)));
      return shown.length ? [sections, pager] : empty("Nothing matches");
    }),
  ];
}

function groupTable(group) {
  const trendOf = (measure, { name }) => {
    const values = measure.trend.filter(([, backend]) => backend === name).map(([, , value]) => value ?? NaN);
    const [low, high] = [Math.min, Math.max].map((pick) => pick(...values.filter(Number.isFinite)));
    return sparkline(values.map((value) => 0.5 + (value - (low + high) / 2) / Math.max(high - low, high / 10, 1e-30)));
  };
  const passRate = (backend) => {
    const { passed, tried, skipped } = backend;
    const rate = `${percent(passed / tried)} (${whole(passed)}/${whole(tried)})`;
    if (!tried) return skipped ? "skipped" : badge("warn", "not run");
    return [passed < tried ? badge("bad", rate) : rate, trendOf(group.measures.passing, backend)];
  };
  const measureColumn = ({ key, name, show }) => {
    const measure = group.measures[key];
    if (!measure) return { name, numeric: true, cell: () => "–" };
    return {
      name: [name, h("small", `over ${whole(measure.covered)} of ${counted(group.benchmarks, "benchmark")}`, measure.inPart > 0 && `, ${measure.inPart} in part`)],
      numeric: true,
      cell: (backend) => [show(measure.values[group.backends.indexOf(backend)] ?? NaN), trendOf(measure, backend)],
    };
  };
  const behind = group.nightly && site.night?.origin === "nightly" && group.to < site.night.timestamp;
  const dates = distinct([day(group.from), day(group.to)]).join(" to ");
  const others = group.benchmarks - group.some.length;
  const baseline = group.baseline || `each case's first result since ${day(group.first)}`;
  return [
    note(behind && [badge("warn", "not measured last night"), " "], `${group.some.join(", ")}${others ? ` and ${whole(others)} more` : ""}. Measured ${dates}. `,
      group.measures.latency && `Speedup over ${baseline}.`),
    h("div.backends", table([
      { name: "Backend", cell: (backend) => backend.name, wide: true },
      { name: "Pass rate", cell: passRate, numeric: true },
      ...MEASURES.map(measureColumn),
    ], group.backends)),
  ];
}

async function suiteView(route) {
  const group = (await load(site.files.suites)).find((one) => href(groupPath(one)) === href(route.path));
  if (!group) return notFound("suite");
  const rows = (trend, scale = 1) => trend.map(([time, name, value]) => ({ time, name, value: value == null ? NaN : value * scale }));
  const kind = group.first < group.to ? "trend" : "bars";
  const trends = MEASURES.map(({ key, name, unit, show }) => {
    const measure = group.measures[key];
    const over = measure && `${name}, over ${whole(measure.trendCovered)} of ${counted(group.benchmarks, "benchmark")}`;
    return measure && plot(kind, over, rows(measure.trend), unit, { show });
  });
  const leftOut = group.measures.latency?.leftOut ?? [];
  const { suite, hardware, mode } = group;
  return [
    h("p.crumbs", link("Suites", "suites"), ` › ${suite}`),
    h("h1", groupName(group)),
    groupTable(group),
    h("p", link("All series of this suite", "series", { suite, hardware, mode })),
    section(kind === "trend" ? "Trends" : "One run so far",
      kind === "trend" && note(group.baseline && `Speedups are over the latest ${group.baseline}, so its own line moves too. `,
        "All points of a chart cover the same benchmarks, and a run that lacks some leaves a gap."),
      h("div.columns", trends, plot(kind, "Pass rate", rows(group.measures.passing.trend, 100), "%"))),
    leftOut.length > 0 && section("Left out of the geomean speedup", facts(...leftOut)),
  ];
}
