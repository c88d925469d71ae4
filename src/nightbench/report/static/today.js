// Today: is anything wrong?

const isStale = () => site.night != null && Date.now() - site.night.timestamp > site.staleAfter;

function todayView() {
  const { night, troubles, release } = site;
  if (!night && !troubles.length && !site.open && !release) return [h("h1", "Today"), noResults()];
  return [
    headline(),
    h("div.tiles", findingsTile(), nightTile(), pipelineTile(), releaseTile()),
    site.open > 0 && section("Open findings", table(FINDING_COLUMNS.filter(({ name }) => name !== "State"), site.findings),
      site.open > site.findings.length && h("p", link(`All ${whole(site.open)} open findings`, "findings", { state: "open" }))),
    troubles.length > 0 && section("Pipeline trouble", table([
      { name: "Kind", cell: (one) => badge(one.current ? "warn" : "plain", one.kind) },
      { name: "What happened", cell: (one) => one.message, wide: true },
      { name: "When", cell: (one) => moment(one.at) },
    ], troubles)),
    night && coverageSection(night),
  ];
}

const total = (field) => (site.night?.jobs ?? []).reduce((sum, job) => sum + job[field], 0);
const nightName = () => (site.night?.origin === "nightly" ? "Last night" : "Latest run");
const currentTroubles = () => site.troubles.filter((trouble) => trouble.current);
const isRunning = () => site.night?.running && !isStale();
const isIncomplete = () => !isRunning() && (!total("ok") || site.night.jobs.some((job) => job.trouble));
const isBlocked = () => site.release != null && site.release.verdict !== "pass" && Date.now() - site.release.at < 7 * DAY;

/** All is well only if there is fresh, whole and judged data to say so. */
function headline() {
  const problems = [
    site.open > 0 && counted(site.open, "open finding"),
    currentTroubles().length > 0 ? "pipeline trouble" : isIncomplete() && "an incomplete run",
    total("broke") > 0 && counted(total("broke"), "broken case"),
    isBlocked() && "a blocked release",
    isStale() && "stale data",
  ].filter(Boolean);
  const [tone, text] = problems.length
    ? [site.open ? "bad" : "warn", `Needs a look: ${new Intl.ListFormat("en").format(problems)}`]
    : isRunning() ? ["plain", "The run was still under way when this page was built"]
    : site.runs === 1 ? ["plain", "The first results are in"]
    : site.night.judged ? ["good", "Nothing is wrong"]
    : ["plain", "The latest results have not been judged"];
  return h(`h1.headline.${tone}`, { "data-title": "Today" }, sign(tone), text);
}

const tile = (tone, name, value, ...detail) =>
  h(`div.tile.${tone}`, h("h2", name), h("p.value", sign(tone), value), note(...detail));

function findingsTile() {
  const muted = site.muted > 0 && `${whole(site.muted)} muted. `;
  if (site.open) return tile("bad", "Findings", `${whole(site.open)} open`, muted, link("See all", "findings"));
  if (site.runs <= 1) return tile("plain", "Findings", "Too early", "Changes are judged against earlier nights.");
  if (isRunning()) return tile("plain", "Findings", "None open", "The run under way has yet to be judged.");
  if (site.night?.judged) return tile("good", "Findings", "None open", muted, link("Earlier findings", "findings"));
  return tile("plain", "Findings", "Not judged", h("code", "nightbench backtest"), " shows what this history would raise.");
}

function nightTile() {
  if (!site.night) return tile("warn", "Last night", "No run", "Nothing has been measured yet.");
  const [ok, tried] = [total("ok"), total("ok") + total("broke") + total("missing")];
  const tone = isRunning() ? "plain" : isStale() || isIncomplete() || ok < tried ? "warn" : "good";
  const skipped = total("skipped") > 0 && `, ${whole(total("skipped"))} skipped`;
  return tile(tone, nightName(), ok < tried ? `${whole(ok)} of ${whole(tried)}` : counted(ok, "case"), `Measured ${ago(site.night.timestamp)}`, skipped, ".");
}

function pipelineTile() {
  const current = currentTroubles();
  if (current.length) return tile("warn", "Pipeline", counted(current.length, "problem"), distinct(current.map((one) => one.kind)).join(", "));
  if (site.night?.origin === "import") return tile("plain", "Pipeline", "Not in use", "These results were imported.");
  if (isStale()) return tile("warn", "Pipeline", "Silent", `Nothing since ${day(site.night.timestamp)}.`);
  if (isRunning()) return tile("plain", "Pipeline", "Under way", `As of ${moment(site.built)}.`);
  if (isIncomplete()) return tile("warn", "Pipeline", "Incomplete", "The run did not measure all that it should have.");
  return tile("good", "Pipeline", "Healthy", site.troubles.length ? "There was trouble earlier this week." : "No trouble this week.");
}

function releaseTile() {
  const { release } = site;
  if (!release) return tile("plain", "Last release", "None yet", h("code", "nightbench release"), " gives a verdict.");
  const [tone, word] = VERDICTS[release.verdict];
  return tile(tone, "Last release", word, link(release.label, ["release", release.run_id]), `, ${ago(release.at)}.`);
}

function coverageSection(night) {
  const count = (name, field, tone) => ({
    name,
    numeric: true,
    cell: (job) => (job[field] && tone ? badge(tone, whole(job[field])) : whole(job[field])),
  });
  return section(`${nightName()}: coverage`,
    note(moment(night.timestamp), night.branch && `, on ${night.branch}`, night.commit && [" at ", commitLink(night.commit)], ". ",
      site.runsShown > 1 && link("Compare with the run before", "compare", { b: night.id })),
    table([
      { name: "Suite", cell: (job) => link(job.suite, "series", { suite: job.suite }) },
      { name: "Hardware", cell: (job) => job.where },
      count("Measured", "ok"), count("Broke", "broke", "bad"), count("Missing", "missing", "warn"), count("Skipped", "skipped"),
      night.jobs.some((job) => job.trouble || job.remark) &&
        { name: "Remark", wide: true, cell: (job) => (job.trouble ? [isRunning() ? badge("plain", "so far") : badge("warn", "incomplete"), " ", job.trouble] : job.remark) },
    ], night.jobs));
}
