// Shows the view that the URL names.

// Each view, and the entry of the navigation that it belongs to.
const VIEWS = new Map([
  ["today", [todayView, "today"]],
  ["findings", [findingsView, "findings"]],
  ["finding", [findingView, "findings"]],
  ["suites", [suitesView, "suites"]],
  ["suite", [suiteView, "suites"]],
  ["series", [seriesView, "series"]],
  ["compare", [compareView, "compare"]],
  ["sweeps", [sweepsView, "sweeps"]],
  ["leaderboard", [leaderboardView, "leaderboard"]],
  ["releases", [releasesView, "releases"]],
  ["release", [releaseView, "releases"]],
]);
const THEME_KEY = "nightbench-theme";

const main = document.querySelector("main");
const siteTitle = document.title;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let [unfinished, visits, shown] = [0, 0, Promise.resolve()];

/** Marks the page as busy until the work is done, and says so if it fails. */
function busy(work) {
  main.ariaBusy = String(++unfinished > 0);
  return work.catch(showFailure).finally(() => (main.ariaBusy = String(--unfinished > 0)));
}

/** Waits until what is being built is on the page. */
const settled = () => shown.then(() => new Promise((resolve) => setTimeout(resolve)));

function showFailure(error) {
  const reload = h("button", { type: "button", onclick: () => location.reload() }, "Reload");
  const gone = error instanceof MissingFile;
  main.replaceChildren(h("h1", "This view cannot be shown"),
    empty(gone ? "One of its files is missing. The dashboard may have been rebuilt since this page was opened." : String(error), reload));
  if (!gone) console.error(error);
}

const notFound = (what, why = "") => [h("h1", `No such ${what}`), empty(`This dashboard has no such ${what}.`, why, " ", link("Go to Today", "today"))];

async function show({ arriving }) {
  const [route, visit] = [new Route(location.hash), ++visits];
  const [view, entry] = VIEWS.get(route.path[0] || "today") ?? [() => notFound("page")];
  const content = await view(route);
  if (visit !== visits) return;
  main.replaceChildren(...nodes(content));
  document.getElementById("tooltip").hidden = true;
  const heading = main.querySelector("h1");
  document.title = `${heading.dataset.title ?? heading.textContent} · ${siteTitle}`;
  for (const item of document.querySelectorAll("header nav a")) item.ariaCurrent = item.hash === `#/${entry}` ? "page" : null;
  if (arriving) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

const refresh = (arriving = false) => (shown = busy(show({ arriving })));

/** By the reader's clock, since a site that is no longer rebuilt cannot know it. */
function showAge() {
  const banner = document.getElementById("stale");
  const wasStale = !banner.hidden;
  banner.hidden = !isStale();
  if (isStale()) {
    const what = site.night.origin === "nightly" ? "last nightly" : "latest run";
    banner.replaceChildren(sign("warn"), h("strong", "Stale data. "), `The ${what} was ${ago(site.night.timestamp)}, on ${day(site.night.timestamp)}.`);
  }
  return wasStale !== isStale();
}

const currentTheme = () => document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");

function showTheme(theme) {
  if (theme === "light" || theme === "dark") document.documentElement.dataset.theme = theme;
  document.getElementById("theme").textContent = currentTheme() === "dark" ? "Light theme" : "Dark theme";
}

/** A browser may refuse a page its storage. The choice then lasts for the visit. */
function rememberedTheme(theme) {
  try {
    if (theme) localStorage.setItem(THEME_KEY, theme);
    return localStorage.getItem(THEME_KEY);
  } catch {
    return theme;
  }
}

document.getElementById("theme").addEventListener("click", () => {
  showTheme(rememberedTheme(currentTheme() === "dark" ? "light" : "dark"));
  refresh();
});
prefersDark.addEventListener("change", () => {
  showTheme();
  refresh();
});
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", () => refresh(true));
setInterval(() => showAge() && refresh(), 60_000);

document.querySelector("footer").append(
  `Built ${moment(site.built)} from `,
  site.runsShown < site.runs ? `${whole(site.runsShown)} of ${counted(site.runs, "run")}.` : `${counted(site.runs, "run")}.`,
  " Dates are in UTC.",
);
showTheme(rememberedTheme());
showAge();
refresh();
