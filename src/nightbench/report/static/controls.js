// Controls keep their state in the URL, so that what is on the screen can be linked to.

class Route {
  constructor(hash) {
    const [path, query = ""] = hash.replace(/^#\/?/, "").split(/\?(.*)/s);
    this.path = path.split("/").map((part) => new URLSearchParams(`p=${part}`).get("p"));
    this.query = new URLSearchParams(query);
    this.regions = [];
  }

  get(name) {
    return this.query.get(name) ?? "";
  }

  /** Change the URL, and bring the regions up to date. Any change but a page's starts at the first page. */
  set(changes) {
    const query = { ...Object.fromEntries(this.query), page: "", ...changes };
    const hash = href(this.path, query);
    this.query = new Route(hash).query;
    history.replaceState(null, "", hash);
    busy(Promise.all(this.regions.map((fill) => fill())));
  }

  /** A part of the page that depends on the query. The control that had the focus keeps it. */
  async region(render) {
    const element = h("div");
    let latest = 0;
    const fill = async () => {
      const turn = ++latest;
      const content = await render();
      if (turn !== latest) return;
      const focused = element.contains(document.activeElement) && document.activeElement.id;
      element.replaceChildren(...nodes(content));
      if (focused) document.getElementById(focused)?.focus();
    };
    this.regions.push(fill);
    await fill();
    return element;
  }
}

const toolbar = (...controls) => h("div.toolbar", ...controls);

function searchBox(route, hint) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && route.set({ q: target.value }), 120);
  };
  return h("label.search", "Search", h("input", { type: "search", id: "q", value: route.get("q"), placeholder: hint, oninput }));
}

/** Tests whether a text has every word of the search. */
function searcher(route) {
  const words = route.get("q").toLowerCase().split(/\s+/).filter(Boolean);
  return (describe) => {
    const text = words.length ? describe().toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

/** `options` are texts, or pairs of a value and its text. */
function select(route, name, label, options, chosen = route.get(name)) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const onchange = ({ target }) => route.set({ [name]: target.value });
  return h("label", label,
    h("select", { id: name, onchange }, pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));
}

/** A select for each property in which the items differ, and a function that gives the items which pass them all. */
function filters(route, items, properties) {
  const entries = Object.entries(properties);
  const selects = entries.map(([name, read]) => {
    const values = distinct([...items.map(read), route.get(name)]).filter(Boolean).sort(inOrder);
    return (values.length > 1 || route.get(name) !== "") && select(route, name, name, [["", "All"], ...values]);
  });
  const passing = () => {
    const active = entries.map(([name, read]) => [read, route.get(name)]).filter(([, wanted]) => wanted);
    return items.filter((item) => active.every(([read, wanted]) => read(item) === wanted));
  };
  return [selects, passing];
}

/** The items on the current page, and the buttons that turn it. */
function paged(route, items, size) {
  const pages = Math.max(1, Math.ceil(items.length / size));
  const page = Math.min(Math.max(parseInt(route.get("page")) || 1, 1), pages);
  const turn = (id, text, to) => stepButton(id, text, to >= 1 && to <= pages && (() => route.set({ page: to })));
  const range = `${whole((page - 1) * size + 1)}–${whole(Math.min(page * size, items.length))} of ${whole(items.length)}`;
  const pager = h("div.pager", turn("page-back", "‹ Previous", page - 1), h("span", range), turn("page-on", "Next ›", page + 1));
  return [items.slice((page - 1) * size, page * size), pages > 1 && pager];
}

/** Without an action it is greyed out, and can still hold the focus. */
const stepButton = (id, text, onclick) =>
  h("button", { type: "button", id, onclick, "aria-disabled": !onclick && "true" }, text);

/** Columns are {name, cell, key?, numeric?, descending?}. Those with a key can be sorted by. */
function table(columns, rows, heading = (column) => h("th", { scope: "col" }, column.name)) {
  const styled = (column, cell) => {
    cell.classList.add(column.numeric ? "number" : column.wide ? "wide" : cell.textContent.length > 26 ? "long" : "short");
    cell.dataset.label = [column.name].flat().map((part) => part.textContent ?? part).join(" "); // for a phone's layout
    return cell;
  };
  const shown = columns.filter(Boolean);
  return h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Table" }, h("table",
    h("thead", h("tr", shown.map((column) => styled(column, heading(column))))),
    h("tbody", rows.map((row) => h("tr", shown.map((column) => styled(column, h("td", column.cell(row)))))))));
}

/** A table in pages. The rows stay in the order given until a heading is chosen. */
function sortableTable(route, columns, rows) {
  if (!rows.length) return empty("Nothing matches");
  const sorted = columns.find((column) => column?.key && column.name === route.get("sort"));
  const down = route.get("order") === "down";
  if (sorted) {
    const lacking = (key) => key == null || Number.isNaN(key);
    const compare = (a, b) => (typeof a === "string" ? inOrder(a, b) : a - b || 0);
    rows = rows.map((row) => [sorted.key(row), row])
      .sort(([a], [b]) => lacking(a) - lacking(b) || (lacking(a) ? 0 : compare(a, b) * (down ? -1 : 1)))
      .map(([, row]) => row);
  }
  const heading = (column) => {
    const current = column === sorted;
    const onclick = () => route.set({ sort: column.name, order: (current ? !down : column.descending) ? "down" : "up" });
    const arrow = h("span", { "aria-hidden": "true" }, current ? (down ? " ↓" : " ↑") : "");
    const button = column.key && h("button", { type: "button", id: `sort-${columns.indexOf(column)}`, onclick }, column.name, arrow);
    return h("th", { scope: "col", "aria-sort": current && (down ? "descending" : "ascending") }, button || column.name);
  };
  const [shown, pager] = paged(route, rows, 50);
  return [table(columns, shown, heading), pager];
}

const textColumn = (name, read, more) => ({ name, cell: read, key: read, ...more });
