// What is known of one result.

const sqlText = (text) => `'${text.replaceAll("'", "''")}'`;
const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

async function pointFacts(catalog, series, past, place) {
  const point = past.points[place];
  const { run } = point;
  const earlier = past.points.slice(0, place).findLast((one) => one.run.onTrack || !run.onTrack);
  const [{ reasons }, details] = await Promise.all([loadRun(catalog, run), loadDetails(series, point)]);
  const versions = versionsAt(past.versions, run, earlier?.run);
  const moved = earlier?.value > 0 && point.value >= 0 &&
    [" (", link(`${change(point.value / earlier.value)} from the run before`, "compare", { a: earlier.run.id, b: run.id }), ")"];
  return facts(
    ["Result", [h("strong", resultOf(point, series.unit)), moved]],
    ["Reason", reasons.get(series.case.number)],
    ["Run", [runName(run), " ", h("code", run.id)]],
    ["Commit", commitLink(run.commit)],
    ["Changed", [point.edited && "the benchmark's code", ...versions.changed].filter(Boolean).join(", ")],
    ["Versions", versionList(versions.all)],
    ["Samples", point.outcome === "ok" && (details ? sampleList(details, series.unit) : sampleQuery(series, past, run))],
    ["Log", details?.log && h("pre", { tabindex: 0 }, details.log)],
    ["Reproduce", run.origin === "import"
      ? "This result was imported, so nightbench cannot measure it again."
      : command(`${past.command} --from-run ${shellWord(run.id)}`)],
  );
}

function versionList(versions) {
  const line = (some) => some.map((pair) => pair.join(" ")).join(", ");
  if (versions.length <= 8) return line(versions);
  const main = versions.filter(([name]) => /^(python|driver|torch.*|triton|transformers)$/.test(name));
  return h("details", h("summary", main.length ? `${line(main)} and ${versions.length - main.length} more` : `${versions.length} packages`), line(versions));
}

function sampleList({ samples, taken }, unit) {
  if (!samples.length) return "None were stored.";
  const [low, high] = [Math.min(...samples), Math.max(...samples)];
  const count = taken > samples.length ? `The first ${samples.length} of ${whole(taken)}` : counted(taken, "sample");
  const shape = sparkline(samples.map((sample) => (high > low ? (sample - low) / (high - low) : 0.5)));
  return h("details",
    h("summary", `${count}, from ${quantity(low, unit)} to ${quantity(high, unit)}`, shape),
    samples.map((sample) => quantity(sample, unit)).join(", "));
}

function sampleQuery(series, past, run) {
  const { suite, benchmark, hardware } = series.case;
  const wanted = { run_id: run.id, suite, benchmark, params: past.params, hardware, metric: series.metric, purpose: "tracking" };
  const query = `SELECT unnest(samples) AS sample FROM samples WHERE ${Object.entries(wanted).map(([name, value]) => `${name} = ${sqlText(value)}`).join(" AND ")}`;
  return h("details", h("summary", "The site has no room for this run's. The store has them."), command(`nightbench sql ${shellWord(query)}`));
}
