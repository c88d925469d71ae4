"""The dashboard in real Chromium. Every test also fails on a console error or a request that leaves the site."""

import functools
import re
import shlex
import shutil
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from chromium import FLAGS
from nightbench.analysis.findings import Series
from nightbench.records import Note, now
from nightbench.report.site import build_site
from nightbench.report.site_links import page_url
from nightbench.report.site_results import series_id
from nightbench.store import Store
from report_support import HARDWARE, MATMUL, add_night, configured, measured
from site_support import HOSTILE, MARKUP, NIGHTS, fill
from support import SHARED, nightbench

MATMUL_PAGE = f"series/{series_id(Series(*MATMUL.key, HARDWARE, 'latency'))}"
HOSTILE_PAGE = f"series/{series_id(Series(*HOSTILE.key, HARDWARE, 'latency'))}"
TABS = ["today", "findings", "suites", "series", "compare", "sweeps", "leaderboard", "releases"]
VIEWS = [*TABS, "finding/f1", f"suite/models/{HARDWARE}/eval/", MATMUL_PAGE, HOSTILE_PAGE, "release/release-1"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Builds a store's site and gives its folder's URL. The builds share one cache, as a user's do."""
    cache = tmp_path_factory.mktemp("cache")

    def build(store, settings="", folder=None):
        folder = folder or tmp_path_factory.mktemp("site")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NIGHTBENCH_CACHE", str(cache))
            config = configured(f"[report]\n{settings}", cache / "nightbench.toml")
            build_site(config, store, str(folder))
        return folder

    return build


@pytest.fixture(scope="module")
def full_site(build, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    fill(store)
    return build(store, 'commit_url = "https://git.example/c/{commit}"')


class Visitor:
    def __init__(self, page, base):
        self.page, self.base, self.main = page, base, page.locator("main")

    def go(self, route):
        self.page.goto(f"{self.base}/index.html#/{route}")
        return self.settle()

    def settle(self):
        self.page.evaluate("new Promise((done) => setTimeout(done))")  # a change of address arrives as an event
        expect(self.main).to_have_attribute("aria-busy", "false")
        return self.main.inner_text()

    def rows(self, within=None):
        rows = (within or self.main).locator("tbody tr").all_inner_texts()
        return [[" ".join(re.sub("[✕✓!]", "", cell).split()) for cell in row.split("\t")] for row in rows]

    def fact(self, name):
        return self.main.locator(f"dt:text-is('{name}') + dd")


@pytest.fixture
def visit(browser):
    contexts, problems = [], []

    def visit(site, *, broken=False, **options):
        base = site if isinstance(site, str) else site.as_uri()
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: broken or problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith((base, "data:")) or problems.append(request.url))
        return Visitor(page, base)

    yield visit
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def user(visit, full_site):
    return visit(full_site)


@contextmanager
def served(folder):
    """Below a path of its own, as on GitHub Pages."""
    handler = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{folder.name}"
        server.shutdown()


def tour(user):
    """Every view has a title of its own, draws its charts, fits the screen, and shows markup as text."""
    titles = set()
    for route in VIEWS:
        text = user.go(route)
        assert not re.search(r"undefined|NaN|null|\[object|cannot be shown|No such", text), route
        assert user.main.locator("img, b, script").count() == 0, route
        assert user.main.locator(".chart").count() == user.main.locator(".chart svg").count(), route
        assert user.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), route
        assert user.main.locator("td").evaluate_all("cells => cells.every(td => td.scrollWidth <= td.offsetWidth + 1)")
        titles.add(user.page.title())
    assert len(titles) == len(VIEWS)


def test_every_view_works_from_a_folder(user):
    tour(user)


def test_every_view_works_over_http_on_a_phone_in_the_dark(visit, full_site):
    with served(full_site) as base:
        user = visit(base, viewport={"width": 360, "height": 700}, color_scheme="dark")
        tour(user)
    assert user.page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 24)"


def test_today_says_what_is_wrong(user):
    text = user.go("today")
    assert "2 open findings, pipeline trouble, 2 broken cases, and a blocked release" in text
    assert f"No worker has the tag tpu. {MARKUP}" in text
    assert "15 of 18" in text
    assert ["attention", HARDWARE, "1", "1", "1", "0"] in [row[:6] for row in user.rows()]
    expect(user.page.locator("#stale")).to_be_hidden()


def test_a_site_that_is_no_longer_rebuilt_says_that_it_is_stale(visit, build, store):
    for days_ago in (0, 1):
        night = add_night(store, days_ago, [measured(MATMUL, 0.01)])
    user = visit(build(store))
    assert "Nothing is wrong" in user.go("today")
    user.page.clock.set_fixed_time(night.timestamp + timedelta(days=4, hours=1))
    user.page.reload()
    assert "Needs a look: stale data" in user.settle()
    user.go("series")
    expect(user.page.locator("#stale")).to_contain_text("3 days ago")


def test_a_night_that_is_under_way_is_not_called_incomplete(visit, build, store):
    run = add_night(store, 0, [measured(MATMUL, 0.01)], missing=[HOSTILE])
    store.add(run, Note("flow", "flow-run", {}, now()))
    text = visit(build(store)).go("today")
    assert "still under way" in text
    assert "ncomplete" not in text


def test_geomeans_cover_the_same_models_and_say_so(user):
    text = user.go("suites?suite=models")
    assert "over 2 of 3 benchmarks" in text
    assert user.rows() == [
        ["eager", "100% (3/3)", "1.00×", "100 ms", "400 MiB"],
        ["inductor", "66.6% (2/3)", "4.00×", "20.0 s", "300 MiB"],
    ]
    user.main.get_by_role("link", name="models · eval").click()
    user.settle()
    assert user.main.locator(".chart svg").count() == 4
    expect(user.fact("vit")).to_have_text("inductor: failed")


def test_a_missing_case_lowers_the_pass_rate(user):
    user.go("suites?suite=attention")
    assert user.rows()[0][1] == "33.3% (1/3)"


def test_search_and_filters_are_kept_in_the_url(user):
    user.go("series")
    user.page.get_by_label("backend").select_option("inductor")
    user.page.get_by_label("Search").press_sequentially("BERT latency")
    expect(user.main.locator("tbody tr")).to_have_count(1)
    user.page.reload()
    user.settle()
    assert [row[:2] for row in user.rows()] == [
        ["models/step[backend=inductor,dtype=bfloat16,mode=eval,model=bert]", "latency"]
    ]


def test_a_point_shows_its_commit_versions_samples_and_command(user):
    text = user.go(MATMUL_PAGE)
    for mark in ("usual range", "finding", "release", "environment or benchmark changed", "another branch"):
        assert mark in text
    assert user.fact("Commit").get_by_role("link").get_attribute("href") == f"https://git.example/c/{'0000000abc' * 4}"
    expect(user.fact("Versions")).to_have_text("driver 570.1, numpy 2.1.0, python 3.11, torch 2.10.0")
    expect(user.fact("Samples")).to_contain_text(re.compile(r"12\.[23] ms, 12\.5 ms, 13\.1 ms"))
    expect(user.fact("Reproduce")).to_contain_text(
        "nightbench run attention -k 'matmul[size=256]' --from-run nightly-main-0"
    )
    user.main.locator(".chart .mark-symbol path[fill]").nth(1).click(force=True)
    expect(user.fact("Run")).to_contain_text(f"nightly-main-{NIGHTS - 1}")
    expect(user.fact("Versions")).to_contain_text("torch 2.9.0")


def test_the_keyboard_reaches_a_series_and_walks_its_points(user):
    user.go("series?q=matmul+latency")
    for _ in range(40):
        user.page.keyboard.press("Tab")
        if "matmul" in user.page.evaluate("document.activeElement.tagName == 'A' ? document.activeElement.text : ''"):
            break
    user.page.keyboard.press("Enter")
    user.settle()
    while user.page.evaluate("document.activeElement.id") != "history":
        user.page.keyboard.press("Tab")
    for _ in range(2):
        user.page.keyboard.press("ArrowLeft")
    expect(user.fact("Changed")).to_have_text("torch 2.9.0 → 2.10.0")
    assert user.page.url.endswith("run=nightly-main-2")


def test_a_failure_shows_its_reason_and_log_as_text(user):
    assert "failed or missing" in user.go(HOSTILE_PAGE)
    expect(user.fact("Reason")).to_have_text(MARKUP)
    expect(user.fact("Log")).to_have_text(f"log {MARKUP}")


def test_slacks_link_opens_the_findings_evidence(user):
    link = page_url(configured('[report]\nurl = "https://perf.example/"'), "finding", "f1")
    text = user.go(link.partition("#/")[2])
    for part in (
        "10.0 ms → 12.5 ms (+25.0%)",
        "+25.0% (+23.0% to +27.0%)",
        "Caused by commit cccccccccc",
        "aten::mm",
        "+2.50 ms",
    ):
        assert part in text
    assert "No such finding" in user.go("finding/%zz")


def test_compare_puts_the_worst_first_and_sorts(user):
    user.go("compare?a=v1.0&b=nightly-main-0")
    rows = user.rows()
    assert [row[-1].split()[0] for row in rows[:4]] == ["broke", "broke", "not", "worse"]
    assert (rows[3][0], rows[3][3]) == ("attention/matmul[size=256]", "12.5 ms")
    assert {row[-1] for row in rows[4:]} == {"within noise"}
    heading = user.main.get_by_role("button", name="Change")
    heading.press("Enter")
    user.settle()
    assert user.rows()[0][0] == "attention/matmul[size=256]"
    expect(heading).to_be_focused()


def test_a_sweep_has_a_line_for_each_provider_against_size(user):
    assert "full · by tokens" in user.go("sweeps")
    assert user.main.locator(".chart .mark-line path").count() == 4
    user.main.get_by_text("The numbers").click()
    assert [row[:2] + row[3:] for row in user.rows()[:2]] == [
        ["1,024", "liger", "64.0 MiB"],
        ["1,024", "plain", "192 MiB"],
    ]


def test_the_leaderboard_ranks_by_throughput(user):
    user.go("leaderboard")
    assert [row[1] for row in user.rows()] == ["int4", "int8", "bfloat16"]
    assert user.rows()[0][2:] == ["250 tokens/s", "50.0 ms", "512 ms", "2.44 GiB", "300 J"]


def test_a_release_links_to_its_full_report(user):
    assert MARKUP in user.go("release/release-1")
    user.main.get_by_role("link", name="The full report").click()
    expect(user.page.locator("body")).to_contain_text("1 case is slower than the policy allows")


def test_the_theme_can_be_changed_and_is_remembered(user):
    user.go("today")
    user.page.get_by_role("button", name="Dark theme").click()
    user.page.reload()
    expect(user.page.locator("html")).to_have_attribute("data-theme", "dark")


def test_an_empty_store_says_what_to_do(visit, build, store):
    user = visit(build(store))
    for route in TABS:
        user.go(route)
        assert re.match("No .*(yet|findings)", user.main.locator(".empty").inner_text()), route


def test_a_single_night_looks_intended(visit, build, store):
    add_night(store, 0, [measured(MATMUL, 0.01)])
    user = visit(build(store))
    assert "The first results are in" in user.go("today")
    assert "only one run" in user.go("compare")
    assert "One run so far" in user.go(f"suite/attention/{HARDWARE}//")
    assert "10.0 ms" in user.go(MATMUL_PAGE)


def test_without_room_for_samples_a_point_gives_the_query_for_them(visit, build, store):
    add_night(store, 0, [measured(HOSTILE, 1.0)])
    user = visit(build(store, "details_mib = 0"))
    user.go(HOSTILE_PAGE)
    command = shlex.split(user.fact("Samples").locator("code").text_content())
    assert nightbench(*command[1:]).stdout.split() == ["sample", "0.98", "1", "1.05"]


def test_an_open_page_survives_one_rebuild_and_then_asks_to_be_reloaded(visit, build, store):
    add_night(store, 2, [measured(MATMUL, 0.01)])
    folder = build(store)
    early, late = visit(folder), visit(folder, broken=True)
    for user in (early, late):
        user.go("today")
    add_night(store, 1, [measured(MATMUL, 0.02)])
    build(store, folder=folder)
    assert "10.0 ms" in early.go("series")
    add_night(store, 0, [measured(MATMUL, 0.03)])
    build(store, folder=folder)
    assert "may have been rebuilt" in late.go("series")
    late.main.get_by_role("button", name="Reload").click()
    expect(late.main).to_contain_text("30.0 ms")


@pytest.mark.skipif(not SHARED.exists(), reason="the shared data is not here")
def test_real_histories_and_sweeps(visit, build, store):
    nightbench("import", *SHARED.glob("history/*.csv"), *SHARED.glob("formats/liger/*.csv"))
    user = visit(build(store))
    assert "Not judged" in user.go("today")
    assert "by V" in user.go("sweeps?benchmark=liger/cross_entropy")
    for route in ("suites", "compare", "series?q=array/accumulate/1d"):
        assert not re.search("undefined|NaN|cannot be shown", user.go(route))
    user.main.locator("td a").first.click()
    assert "usual range" in user.settle()
