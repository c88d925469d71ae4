// Elements are built from text nodes only, so nothing in the data is ever read as markup.

const SVG_TAGS = new Set(["svg", "path"]);

/** h("td.number", {title: "…"}, "text", child, [more]). Attributes are optional; null and false are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => [children].flat(Infinity).filter((child) => child != null && child !== false);

function href(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return `#/${[path].flat().map(encodeURIComponent).join("/")}${given.size ? `?${given}` : ""}`;
}

const link = (text, path, query) => h("a", { href: href(path, query) }, text);

// A sign goes with each colour.
const SIGNS = { bad: "✕", warn: "!", good: "✓", plain: "" };
const sign = (tone) => SIGNS[tone] && h("span.sign", { "aria-hidden": "true" }, SIGNS[tone]);
const badge = (tone, text) => h(`span.badge.${tone}`, sign(tone), text);
const outcomeBadge = (outcome, text = outcome) => badge({ ok: "good", skipped: "plain", missing: "warn" }[outcome] ?? "bad", text);

const note = (...text) => h("p.note", ...text);
const section = (title, ...content) => h("section", h("h2", title), ...content);
const empty = (title, ...advice) => h("div.empty", h("p", h("strong", title)), advice.length > 0 && h("p", ...advice));
const noResults = () =>
  empty("No results yet", "Measure with ", h("code", "nightbench nightly"), ", or bring your history with ",
    h("code", "nightbench import FILE"), ".");

/** Pairs of a name and a value. Those without a value are left out. */
const facts = (...pairs) =>
  h("dl", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));

function commitLink(commit) {
  if (!commit) return null;
  const short = h("code", commit.slice(0, 10));
  return site.commitUrl ? h("a", { href: site.commitUrl.replace("{commit}", encodeURIComponent(commit)) }, short) : short;
}

function command(text) {
  const code = h("code", text);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // only a secure origin has a clipboard
    }
  }
  return h("div.command", code, h("button", { type: "button", onclick: copy }, "Copy"));
}

/** A long name may break after its punctuation. */
const breakable = (text) => text.split(/(?<=[,/[])/).map((part) => [part, h("wbr")]);

/** `heights` run from 0 to 1, and NaN is a gap. */
function sparkline(heights) {
  const step = 88 / Math.max(heights.length - 1, 1);
  const points = heights.map((height, place) => [1 + place * step, 21 - 20 * height]).filter(([, y]) => !isNaN(y));
  if (points.length < 2) return null;
  const path = h("path", { d: `M${points.map((point) => point.map((n) => n.toFixed(1))).join("L")}` });
  return h("svg.spark", { viewBox: "0 0 90 22", "aria-hidden": "true" }, path);
}
