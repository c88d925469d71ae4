// Numbers and times as people read them. Quantities are spelled as in report/text.py.

const SCALES = new Map([
  ["s", [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]],
  ["B", [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]],
]);
const PREFIXES = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]];
const DAY = 86_400_000;

/** The size of the unit that suits a value, and what follows the digits. */
function scaleOf(value, unit) {
  const scales = SCALES.get(unit) ?? PREFIXES;
  const [size, name] = scales.find(([least]) => Math.abs(value) >= least) ?? scales.at(-1);
  return { size, suffix: (SCALES.has(unit) ? ` ${name}` : `${name} ${unit}`).trimEnd() };
}

function quantity(value, unit) {
  if (!Number.isFinite(value)) return "–";
  if (value === 0) return `0 ${unit}`.trim();
  const { size, suffix } = scaleOf(value, unit);
  const scaled = value / size;
  const whole = Math.abs(scaled) >= 99.95 || (size === 1 && unit !== "s" && Number.isInteger(scaled));
  return (whole ? scaled.toFixed(0) : scaled.toPrecision(3)) + suffix;
}

function change(ratio) {
  if (!Number.isFinite(ratio)) return "–";
  return ratio >= 2 ? `${ratio.toFixed(1)}×` : `${ratio < 1 ? "−" : "+"}${Math.abs(100 * (ratio - 1)).toFixed(1)}%`;
}

const factor = (ratio) => (Number.isFinite(ratio) ? `${ratio >= 100 ? ratio.toFixed(0) : ratio.toPrecision(3)}×` : "–");
const whole = (count) => count.toLocaleString("en");
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const day = (time) => new Date(time).toISOString().slice(0, 10);
const moment = (time) => `${day(time)} ${new Date(time).toISOString().slice(11, 16)} UTC`;
const spaced = (name) => name.replaceAll("_", " ");
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (values) => [...new Set(values)];

function ago(time) {
  const hours = Math.max(0, Date.now() - time) / 3_600_000;
  if (hours < 1) return `${counted(Math.floor(hours * 60), "minute")} ago`;
  return `${hours < 48 ? counted(Math.floor(hours), "hour") : counted(Math.floor(hours / 24), "day")} ago`;
}

function runName(run) {
  const where = run.onTrack === false && run.branch ? ` on ${run.branch}` : "";
  return `${run.label ? `${run.label} · ` : ""}${moment(run.timestamp)} · ${run.origin ?? "run"}${where}`;
}
