// The list of findings, and one finding's evidence.

const FINDING_COLUMNS = [
  { name: "Kind", cell: (one) => badge(one.tone, one.kind), key: (one) => one.kind },
  { name: "What", cell: (one) => link(breakable(one.summary), ["finding", one.id]), key: (one) => one.summary, wide: true },
  textColumn("Hardware", (one) => one.hardware),
  { name: "Since", cell: (one) => day(one.since), key: (one) => one.since, descending: true },
  textColumn("Evidence", (one) => one.evidence),
  textColumn("State", (one) => one.state),
];

async function findingsView(route) {
  const findings = await load(site.files.findings);
  if (!findings.length) {
    return [h("h1", "Findings"), empty("No findings", "A change that stands out from a series' own noise will appear here.")];
  }
  const [selects, passing] = filters(route, findings, {
    state: (one) => one.state.replace(/( until)? [\d-]+$/, ""),
    kind: (one) => one.kind,
  });
  return [
    h("h1", "Findings"),
    toolbar(searchBox(route, "name, hardware or id"), selects),
    await route.region(() => {
      const matches = searcher(route);
      return sortableTable(route, FINDING_COLUMNS, passing().filter((one) => matches(() => `${one.id} ${one.summary} ${one.hardware}`)));
    }),
  ];
}

async function findingView(route) {
  const [findings, catalog] = await Promise.all([load(site.files.findings), loadCatalog()]);
  const row = findings.find((one) => one.id === route.path[1]);
  if (!row) return notFound("finding", "It may be newer than this copy of the dashboard.");
  const finding = (await load(row.file)).find((one) => one.id === row.id);
  const [first] = finding.changes;
  const [good, bad] = finding.runs.map((id) => catalog.runs.find((run) => run.id === id));
  const series = catalog.byId.get(first.series);
  const open = (point) => (location.hash = href(["series", series.id], { run: point.run.id }));
  const past = series && (await loadHistory(catalog, series));
  const runLink = (run, id) => (run && series ? [link(runName(run), ["series", series.id], { run: id }), " ", commitLink(run.commit)] : id);
  const seriesLink = (one) => (catalog.byId.has(one.series) ? link(breakable(one.name), ["series", one.series]) : breakable(one.name));
  return [
    h("p.crumbs", link("Findings", "findings"), ` › ${row.id}`),
    h("h1", `${row.kind}: `, breakable(first.name)),
    h("p.lead", badge(row.tone, row.state), " ", h("strong", first.movement), ` on ${first.hardware}, since ${day(row.since)}`,
      finding.changes.length > 1 && `, with ${whole(finding.changes.length - 1)} more`),
    past && seriesChart(series, past, open),
    h("div.columns",
      section("Evidence", finding.certainty && h("p", finding.certainty), facts(
        ["Before", runLink(good, finding.runs[0])],
        ["After", runLink(bad, finding.runs[1])],
        ["Raised", moment(finding.raised)],
        ["Branch", finding.branch],
      ), good && bad && h("p", link("Compare the two runs", "compare", { a: good.id, b: bad.id }))),
      causeSection(finding)),
    finding.cause.operators.length > 0 && section("Operators that grew", table([
      { name: "Operator", cell: (one) => h("code", one.operator), wide: true },
      { name: "Before", cell: (one) => quantity(one.before, "s"), numeric: true },
      { name: "After", cell: (one) => quantity(one.after, "s"), numeric: true },
      { name: "Growth in a step", cell: (one) => `+${quantity(one.after - one.before, "s")}`, numeric: true },
    ], finding.cause.operators)),
    section("What it moved", await route.region(() => sortableTable(route, [
      { name: "Series", cell: seriesLink, key: (one) => one.name, wide: true },
      textColumn("Hardware", (one) => one.hardware),
      { name: "Change", cell: (one) => one.movement, key: (one) => one.size, descending: true },
      finding.changes.some((one) => one.measured) && { name: "A/B result", cell: (one) => one.measured },
      finding.changes.some((one) => one.recovered) && { name: "Recovered", cell: (one) => one.recovered && day(one.recovered) },
    ], finding.changes))),
    finding.decisions.length > 0 && section("Decisions", h("ul", finding.decisions.map((line) => h("li", line)))),
    finding.harmful && bad?.origin !== "import" && section("Reproduce it, before and after", finding.commands.map(command)),
    row.open && section("If it is expected",
      command(`nightbench findings accept ${row.id} --reason "…"`),
      command(`nightbench findings mute ${row.id} --until 2w --reason "…"`)),
  ];
}

function causeSection({ cause, explanation }) {
  const commits = cause.culprits.length ? cause.culprits.map((one) => one.commit) : [cause.good_commit, cause.bad_commit];
  const linked = site.commitUrl ? distinct(commits.filter(Boolean)) : [];
  return section(cause.culprits.length ? "Cause" : "Suspected cause",
    (explanation.length ? explanation : ["Nothing is known of what changed."]).map((line) => h("p", line)),
    linked.length > 0 && h("p", "Open ", linked.map((commit) => [commitLink(commit), " "])),
    cause.packages.length > 5 && h("details", h("summary", `All ${cause.packages.length} packages that changed`),
      facts(...cause.packages.map((one) => [one.package, `${one.old ?? "(none)"} → ${one.new ?? "(removed)"}`]))));
}
