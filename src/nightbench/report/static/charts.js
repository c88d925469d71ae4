// Draws the specifications of report/charts.py with Vega, which is loaded only by the views that have a chart.

const drawn = new Map(); // each chart's element, and its Vega view

const loadCharts = () => Promise.all([load(site.files.vega), load(site.files.charts)]);

/** A figure that draws itself once it is on the page. `onPick` gets the time under a click. */
function chart(kind, label, { datasets, signals, onPick }) {
  const element = h("div.chart", { role: "img", "aria-label": label });
  element.drawn = busy(draw(element, kind, datasets, signals, onPick));
  return element;
}

async function draw(element, kind, datasets, signals, onPick) {
  const [embed, { specifications, themes }] = await loadCharts();
  await settled();
  if (!element.isConnected) return null;
  signals.room = element.clientWidth / 2;
  const { params, height } = specifications[kind];
  const specification = {
    ...specifications[kind],
    datasets,
    params: params.map(({ name, value }) => ({ name, value: signals[name] ?? value })),
    config: { ...themes[currentTheme()], background: "transparent", aria: false },
    width: element.clientWidth,
    height: height.step ? height.step * datasets.points.length : height, // Vega-Lite cannot fit a chart that has steps
    autosize: { type: "fit-x", contains: "padding" },
  };
  // With `ast`, expressions are interpreted, so the page's security policy need not allow eval.
  // Vega warns of each layer that has no data, as most have, so only its errors are logged.
  const options = { mode: "vega-lite", ast: true, logLevel: 1, actions: false, defaultStyle: false, tooltip: showTooltip };
  const { view } = await embed(element.appendChild(h("div")), specification, options);
  element.addEventListener("click", ({ clientX }) => {
    const left = element.getBoundingClientRect().left + view.padding().left + view.origin()[0];
    onPick?.(+view.scale("x").invert(clientX - left));
  });
  for (const [gone, old] of drawn) {
    if (!gone.isConnected && drawn.delete(gone)) old.finalize();
  }
  drawn.set(element, view);
  return view;
}

function showTooltip(_handler, event, _item, text) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${Math.max(4, event.clientY - tooltip.offsetHeight - 12)}px`;
}

addEventListener("resize", () => {
  for (const [element, view] of drawn) if (element.isConnected) view.width(element.clientWidth).runAsync();
});

/** A chart of points {name, value} with a `time` or an `x`, in the unit that suits them. */
function plot(kind, title, points, unit, { show = (value) => quantity(value, unit), across = "" } = {}) {
  const values = points.map((point) => point.value).filter(Number.isFinite).sort((a, b) => a - b);
  if (!values.length) return null;
  const { size, suffix } = scaleOf(values[values.length >> 1], unit);
  const scale = SCALES.has(unit) ? size : 1;
  const rows = points.map((point) => {
    const where = point.time ? moment(point.time) : across && `${across} = ${whole(point.x)}`;
    const tip = [`${point.name}: ${show(point.value)}`, where].filter(Boolean).join("\n");
    return { ...point, tip, value: Number.isFinite(point.value) ? point.value / scale : null };
  });
  const signals = { unit: SCALES.has(unit) ? suffix.trim() : unit };
  if (across) Object.assign(signals, { across, sizes: distinct(points.map((point) => point.x)).sort((a, b) => a - b) });
  return h("figure", h("figcaption", title), chart(kind, title, { datasets: { points: rows }, signals }));
}

/** A series over dates, with its key. `figure.choose(point)` rings a point. */
function seriesChart(series, past, onPick) {
  const measured = past.points.filter((point) => Number.isFinite(point.value));
  if (!measured.length) return Object.assign(empty("It has never been measured"), { choose() {} });
  const { size, suffix } = scaleOf(measured.at(-1).value, series.unit);
  const hasTrack = measured.some((point) => point.run.onTrack);
  const row = ({ run, value }) => ({
    time: run.timestamp,
    value: value / size,
    spread: Number.isFinite(series.spread) ? series.spread : null,
    aside: hasTrack && !run.onTrack,
    tip: `${quantity(value, series.unit)}\n${runName(run)}`,
  });
  const [points, events] = [measured.map(row), seriesEvents(past)];
  const nearest = (time) =>
    past.points.reduce((a, b) => (Math.abs(b.run.timestamp - time) < Math.abs(a.run.timestamp - time) ? b : a));
  const label = `${series.metric} over ${counted(points.length, "run")}, lately ${quantity(measured.at(-1).value, series.unit)}`;
  const element = chart("series", label, {
    datasets: { points, events, chosen: [] },
    signals: { unit: suffix.trim(), count: points.length },
    onPick: (time) => onPick(nearest(time)),
  });
  const has = (kind) => events.some((event) => event.kind === kind);
  const key = [
    [Number.isFinite(series.spread), "band", "", `usual range (noise ${(100 * series.spread).toFixed(1)}%)`],
    [has("finding"), "bad", "│", "finding"],
    [has("release"), "faint", "┊", "release"],
    [has("failure"), "bad", "✕", "failed or missing"],
    [has("change"), "faint", "▲", "environment or benchmark changed"],
    [points.some((point) => point.aside), "faint", "◇", "another branch"],
  ].map(([shown, style, mark, text]) => shown && h("span", h(`span.mark.${style}`, { "aria-hidden": "true" }, mark), text));
  const choose = (point) =>
    busy(element.drawn.then((view) => view?.data("chosen", Number.isFinite(point?.value) ? [row(point)] : []).runAsync()));
  return Object.assign(h("figure.history", element, h("figcaption.key", h("span", `${series.better} is better`), key)), { choose });
}

function seriesEvents({ points, versions, findings }) {
  const events = findings
    .filter(({ time }) => time >= points[0].run.timestamp)
    .map(({ time, kind, what, state }) => ({ time, kind: "finding", label: kind, tip: `${kind} (${state})\n${what}` }));
  let next = 1; // the first entry is what was there at the start
  points.forEach(({ run, outcome, edited }, place) => {
    const add = (kind, tip, label) => events.push({ time: run.timestamp, kind, label, tip: `${tip}\n${moment(run.timestamp)}` });
    const names = [];
    for (; next < versions.length && versions[next][0] <= run.number; next++) names.push(...Object.keys(versions[next][1]));
    const changed = distinct([...(edited ? ["the benchmark's code"] : []), ...names]);
    if (place && changed.length) add("change", `Changed: ${changed.slice(0, 8).join(", ")}${changed[8] ? "…" : ""}`);
    if (run.release) add("release", `Release ${run.label ?? ""}`, run.label ?? "release");
    if (outcome !== "ok" && outcome !== "skipped") add("failure", outcome);
  });
  return events;
}
