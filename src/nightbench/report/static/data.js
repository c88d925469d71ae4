// Loads the site's files. Each is a script that leaves its data on its own element.

const site = JSON.parse(document.getElementById("summary").textContent);
const loaded = new Map();

class MissingFile extends Error {}

function load(file, decode = (data) => data) {
  if (!loaded.has(file)) {
    const arrival = new Promise((resolve, reject) => {
      const script = h("script", {
        src: file,
        onload: () => resolve(script.data),
        onerror: () => {
          loaded.delete(file);
          reject(new MissingFile(file));
        },
      });
      document.head.append(script);
    });
    loaded.set(file, arrival.then(decode));
  }
  return loaded.get(file);
}

function unpack(Type, base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return new Type(bytes.buffer);
}

/** An IEEE 754 half, which few browsers can read by themselves. */
function half(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const size = exponent === 31 ? NaN : exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction;
  return bits >> 15 ? -size : size;
}

const byCase = (texts) => new Map(texts.flatMap(([text, cases]) => cases.map((number) => [number, text])));

/** Every run, case and series, each series with its latest result. */
const loadCatalog = () => load(site.files.catalog, (data) => {
  const runs = data.runs.map((run, number) => ({ ...run, number }));
  const cases = data.cases.map(([group, benchmark, pairs], number) => {
    const [suite, hardware, versions] = data.groups[group];
    const name = pairs.length ? `${benchmark}[${pairs.map((pair) => pair.join("="))}]` : benchmark;
    return { number, suite, hardware, versions, benchmark, name, params: new Map(pairs), series: [] };
  });
  const packed = data.series;
  const [caseOf, metricOf] = [packed.cases, packed.metrics].map((text) => unpack(Uint32Array, text));
  const [values, spreads] = [packed.values, packed.spreads].map((text) => unpack(Float32Array, text));
  const [outcomes, flagged, sparks] = [packed.outcomes, packed.flagged, packed.sparks].map((t) => unpack(Uint8Array, t));
  const [runOf, sparkLength] = [unpack(Int32Array, packed.runs), sparks.length / packed.ids.length];
  const series = packed.ids.map((id, number) => {
    const [metric, unit, better] = data.metrics[metricOf[number]];
    const one = {
      id, number, metric, unit, better,
      case: cases[caseOf[number]],
      run: runs[runOf[number]],
      value: values[number],
      spread: spreads[number],
      outcome: data.outcomes[outcomes[number]],
      flagged: flagged[number] > 0,
    };
    one.case.series.push(one);
    return one;
  });
  return {
    runs, cases, series,
    outcomes: data.outcomes,
    byId: new Map(series.map((one) => [one.id, one])),
    fileOf: (one) => [packed.files[Math.floor(one.number / packed.perFile)], one.number % packed.perFile],
    sparkOf: ({ number }) =>
      Array.from(sparks.subarray(number * sparkLength, (number + 1) * sparkLength), (n) => (n === 255 ? NaN : n / 254)),
  };
});

const fullName = (series) => `${series.case.suite}/${series.case.name}`;
const metricOf = (one, metric) => one.series.find((series) => series.metric === metric);

/** One series over time: its points, its findings and the changes to its environment. */
async function loadHistory(catalog, series) {
  const [file, place] = catalog.fileOf(series);
  const decode = (data) => ({
    ...data,
    runs: unpack(Uint16Array, data.runs),
    values: unpack(Float32Array, data.values),
    outcomes: unpack(Uint8Array, data.outcomes),
  });
  const [data, versions] = await Promise.all([load(file, decode), load(series.case.versions)]);
  const [points, edited] = [[], new Set(data.edited)];
  for (let at = data.ends[place - 1] ?? 0; at < data.ends[place]; at++) {
    const outcome = catalog.outcomes[data.outcomes[at]];
    points.push({ run: catalog.runs[data.runs[at]], value: data.values[at], outcome, edited: edited.has(at) });
  }
  return { points, versions, findings: data.findings[place], command: data.commands[place], params: data.params[place] };
}

/** A run's results by the series' numbers, and its reasons by the cases' numbers. */
const loadRun = (catalog, run) => load(run.file, (data) => {
  const [values, outcomes] = [unpack(Float32Array, data.values), unpack(Uint8Array, data.outcomes)];
  const results = new Map();
  unpack(Uint32Array, data.series).forEach((number, at) =>
    results.set(number, { value: values[at], outcome: catalog.outcomes[outcomes[at]] }));
  return { results, reasons: byCase(data.reasons) };
});

/** A point's samples and log, or null if the site had no room for its run's. */
async function loadDetails(series, point) {
  if (!point.run.details) return null;
  const data = await load(point.run.details, (packed) => ({
    series: unpack(Uint32Array, packed.series),
    taken: unpack(Uint32Array, packed.taken),
    kept: unpack(Uint8Array, packed.kept),
    deviations: unpack(Uint16Array, packed.deviations),
    logs: byCase(packed.logs),
  }));
  const log = data.logs.get(series.case.number);
  const at = data.series.indexOf(series.number);
  if (at < 0 || !Number.isFinite(point.value)) return { log, samples: [], taken: 0 };
  const start = data.kept.subarray(0, at).reduce((sum, count) => sum + count, 0);
  const own = data.deviations.subarray(start, start + data.kept[at]);
  return { log, samples: Array.from(own, (bits) => (point.value || 1) * (1 + half(bits))), taken: data.taken[at] };
}

/** The versions in force in a run, and a line for each that differs from those in an earlier one. */
function versionsAt(changes, run, earlier) {
  const upTo = (last) => new Map(changes.flatMap(([number, news]) => (number <= last.number ? Object.entries(news) : [])));
  const [now, before] = [upTo(run), earlier ? upTo(earlier) : new Map()];
  const differing = before.size ? [...now].filter(([name, version]) => (before.get(name) ?? null) !== version) : [];
  return {
    all: [...now].filter(([, version]) => version),
    changed: differing.map(([name, version]) => `${name} ${before.get(name) ?? "(none)"} → ${version ?? "(removed)"}`),
  };
}
