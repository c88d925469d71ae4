// The gate's verdicts.

const VERDICTS = { pass: ["good", "Passed"], fail: ["bad", "Failed"], inconclusive: ["warn", "Inconclusive"] };

async function releasesView(route) {
  const releases = await load(site.files.releases);
  if (!releases.length) {
    return [h("h1", "Releases"), empty("No verdicts yet", h("code", "nightbench release CANDIDATE"), " says whether a version may ship.")];
  }
  return [h("h1", "Releases"), await route.region(() => sortableTable(route, [
    { name: "Release", cell: (one) => link(one.label, ["release", one.run_id]), key: (one) => one.label },
    { name: "Verdict", cell: (one) => badge(...VERDICTS[one.verdict]), key: (one) => one.verdict },
    { name: "Why", cell: (one) => one.why, wide: true },
    textColumn("Baseline", (one) => one.baseline),
    { name: "When", cell: (one) => day(one.at), key: (one) => one.at },
  ], releases))];
}

async function releaseView(route) {
  const release = (await load(site.files.releases)).find((one) => one.run_id === route.path[1]);
  if (!release) return notFound("release", "It may be newer than this copy of the dashboard.");
  const more = release.blocker_count - release.blockers.length;
  return [
    h("p.crumbs", link("Releases", "releases"), ` › ${release.label}`),
    h("h1", `Release ${release.label}`),
    h("p.lead", badge(...VERDICTS[release.verdict]), " ", release.why),
    facts(
      ["Baseline", release.baseline],
      ["Commit", commitLink(release.commit)],
      ["Judged", moment(release.at)],
      ["Method", release.method],
      ["More", [
        release.report && [h("a", { href: release.report }, "The full report"), " · "],
        link("Compare with another run", "compare", { b: release.run_id }),
      ]]),
    release.blockers.length > 0 && section("Blockers",
      table([
        { name: "What", cell: ([name, metric]) => breakable(`${name} ${metric}`), wide: true },
        { name: "Hardware", cell: ([, , hardware]) => hardware },
        { name: "Evidence", cell: ([, , , reason]) => reason, wide: true },
      ], release.blockers),
      more > 0 && note(`And ${whole(more)} more.`)),
  ];
}
