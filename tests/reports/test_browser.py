"""The report in Chromium and Firefox. A console message or a blocked request fails a test."""

import html
import re
from dataclasses import replace

import polars as pl
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.mouse_button import MouseButton

import wum
from support import make_line, make_visit, to_stream
from web_driver import BROWSER_NAMES, Browser
from wum.plugin.notes import NoteCode
from wum_plugins.reporters.html import HtmlReporter

HEADING, SEARCH_BOX, OPTIONS = "#explorer h3", "#explorer input", "#explorer option"
HOURS_URL, PRICES_URL = (f"/index.php?id={number}&option=com_content" for number in (1, 12))
HOURS_HEADING, PRICES_HEADING = f"Opening hours {HOURS_URL}", f"Café prices {PRICES_URL}"
MARKUP = "</script><img/src=x/onerror=alert(1)>'&lt;<!--{{7*7}}"
MARKUP_TITLE = 'A"><img src=x onerror=alert(4)><script>{{7*7}}'
LONG_URLS = ["/کتاب/دسته-بندی/" + "کفش-" * 40, "/产品/" + "长" * 90, "/" + "x" * 3000]

# Returns the minimum WCAG contrast ratio between any visible text and its background.
MIN_CONTRAST_SCRIPT = """(() => {
  const getLuminance = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const getBackground = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? getBackground(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((c) => c.nodeType === 3 && c.data.trim());
  const visibleNodes = [...document.querySelectorAll("body *")]
    .filter((node) => hasText(node) && node.checkVisibility());
  return Math.min(...visibleNodes.map((node) => {
    const style = getComputedStyle(node);
    const foreground = node.matches("text") ? style.fill : style.color;
    const ratio = getLuminance(foreground) / getLuminance(getBackground(node));
    return Math.max(ratio, 1 / ratio);
  }));
})()"""


@pytest.fixture(scope="module", params=BROWSER_NAMES)
def shared_browser(request):
    browser = Browser(request.param)
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(shared_browser):
    shared_browser.errors.clear()
    yield shared_browser
    assert shared_browser.errors == []


@pytest.fixture(scope="module")
def cafe_workspace(tmp_path_factory):
    """A reported run of 80 visitors to `/`. 60 open HOURS_URL, and 40 of those go Back to `/`."""
    directory, lines = tmp_path_factory.mktemp("cafe"), []
    for visitor in range(80):
        start = visitor * 600
        lines.append(make_line(start, "/", visitor, "https://xn--e1afmkfd.example/"))
        lines.append(make_line(start, "/logo.png", visitor, "/"))
        if visitor < 60:
            lines.append(make_line(start + 20, HOURS_URL, visitor, "/"))
        if visitor < 40:
            lines.append(make_line(start + 40, PRICES_URL, visitor, "/"))
        if visitor < 8:
            lines.append(make_line(start + 60, "/jobs", visitor, PRICES_URL))
        if visitor < 4:
            lines.append(make_line(start + 80, "/jobs/apply", visitor, "/jobs"))
    titles_path = directory / "titles.csv"
    titles_path.write_text(
        f"{HOURS_URL},Opening hours\n{PRICES_URL},Café prices\n/jobs,Jobs\n/jobs/apply,Jobs\n",
        "utf-8",
    )
    with wum.Workspace(
        db=":memory:",
        output=directory / "report.html",
        titles=titles_path,
        skip_filter=["noise"],
        plugins={"parameters": {"learned": ["option", "id"]}},
    ) as workspace:
        workspace.run(to_stream(lines))
        yield workspace


@pytest.fixture(scope="module")
def cafe_report(cafe_workspace):
    return cafe_workspace.settings.output


@pytest.fixture(scope="module")
def markup_report(write_report, tmp_path_factory):
    """A report of a log with markup in every text field, and with long and right-to-left URLs."""
    lines = []
    for visitor in range(120):
        start, long_url = visitor * 2500, LONG_URLS[visitor % 3]
        pages = (
            [f"/{MARKUP}", long_url, "javascript:alert(2)"]
            if visitor % 2
            else ["/", "/a", f"/b{MARKUP}"]
        )
        lines.append(make_visit(visitor, *pages, start=start))
        lines.append(
            make_line(start + 90, f"/gone{MARKUP}", visitor, f"https://{MARKUP}/", status=404)
        )
        lines.append(
            make_line(start + 95, "/lost", visitor, "javascript://x/%0aalert(3)", status=404)
        )
    for visitor in (500, 501, 502):
        lines.append(make_line(0, f"/rare{MARKUP}", visitor, "https://<b>.example/", agent=MARKUP))
        lines.append(make_line(0, "/logo.png", visitor, agent=MARKUP))
    titles_path = tmp_path_factory.mktemp("titles") / "titles.tsv"
    titles_path.write_text(f"/a\t{MARKUP_TITLE}\n/\t{'W' * 300}\n")
    return write_report("".join(lines), titles=titles_path)


def write_html(run, directory):
    path = directory / "report.html"
    path.write_text(HtmlReporter().render(run), "utf-8")
    return path


def read_numbers(browser, selector):
    return [int(text.replace(",", "")) for text in browser.get_texts(selector)]


def read_counts(browser, selector):
    rows = (text.rsplit(" ", 1) for text in browser.get_texts(f"{selector} li"))
    return {label: int(count) for label, count in rows}


def test_table_sorting_includes_collapsed_rows(browser, shop_report):
    browser.open_file(shop_report)
    cells = "#rule-list td:nth-child(2)"
    supports = browser.evaluate(
        "[...document.querySelectorAll(arguments[0])].map((cell) => +cell.dataset.value)", cells
    )
    browser.find_element("#rule-list button", "Support").click()
    assert read_numbers(browser, cells) == sorted(supports, reverse=True)[:10]
    browser.press_keys(Keys.ENTER)
    assert read_numbers(browser, cells) == sorted(supports)[:10]
    assert browser.get_texts("#rule-list th[aria-sort=ascending]") == ["Support"]


def test_show_more_moves_the_focus_to_the_first_new_row(browser, shop_report):
    browser.open_file(shop_report)
    for row_count in range(10, 200, 40):
        browser.find_element("#rule-list .paging button").send_keys(Keys.ENTER)
        assert browser.evaluate("document.activeElement.sectionRowIndex") == row_count
    assert browser.is_in_viewport(":focus")
    assert browser.get_texts("#rule-list .paging") == ["Showing 200 of 200"]


def test_table_search_states_its_scope(browser, shop_report, shop_run):
    browser.open_file(shop_report)
    for query in ("THANKS cart", "https://example.com/thanks/?utm_source=mail cart"):
        browser.fill_input("#rule-list input", query)
        rows = browser.get_texts("#rule-list tbody tr")
        assert rows
        assert all("/thanks" in row and "/cart" in row for row in rows)
    browser.fill_input("#rule-list input", "no such page")
    assert browser.get_texts("#rule-list [role=status]") == [
        "No match among the 200 rules in this report."
        f" The search does not cover the other {len(shop_run['rules']) - 200:,}."
    ]
    browser.fill_input("#finding-list input", "no such page")
    assert browser.get_texts("#finding-list [role=status]") == ["Nothing matches"]


def test_each_score_is_explained_above_its_table(browser, shop_report):
    browser.open_file(shop_report)
    for table in ("#finding-list", "#rule-list"):
        assert browser.get_texts(f":has(+ {table}) dt") == browser.get_texts(f"{table} th.n") != []


def test_card_has_the_counts_of_the_log(browser, cafe_report):
    browser.open_file(cafe_report)
    assert browser.get_texts("#explorer dd") == ["80", "80", "80", "25%"]
    assert browser.get_texts("#exit-count") == ["20 of 80 views"]
    assert browser.get_texts("#explorer h4 span") == ["80 views", "100 clicks"]
    assert read_counts(browser, "#came-from") == {
        "Entered from пример.example (xn--e1afmkfd.example)": 80
    }
    assert read_counts(browser, "#went-to") == {"Opening hours": 60, "Café prices": 40}
    assert browser.get_texts("#likely-next") == [
        "Likely next click: Opening hours 60%, Café prices 40%."
    ]
    browser.fill_input(SEARCH_BOX, "/jobs")
    assert read_counts(browser, "#went-to") == {"Jobs /jobs/apply": 4}
    assert browser.get_texts("#likely-next") == ["Likely next click: too few visits to tell."]


def test_cards_agree_with_the_exports_and_the_table_of_pages(browser, cafe_workspace, cafe_report):
    pages, steps = cafe_workspace.table("pages"), cafe_workspace.table("steps")
    browser.open_file(cafe_report)
    table_rows = browser.evaluate(
        """[...document.querySelectorAll(".without-script tbody tr")]
        .map((row) => [...row.querySelectorAll(".n")].map((cell) => cell.textContent))"""
    )
    assert len(pages) == 5
    for page, table_row in zip(pages.to_dicts(), table_rows, strict=True):
        browser.fill_input(SEARCH_BOX, f"https://example.com{page['page']}")
        stats = browser.get_texts("#explorer dd")
        assert stats == table_row
        assert stats[:3] == [str(page[name]) for name in ("views", "visitors", "entries")]
        assert browser.get_texts("#exit-count") == [f"{page['exits']} of {page['views']} views"]
        assert sum(read_counts(browser, "#came-from").values()) == page["views"]
        expected_clicks = steps.filter(pl.col("source") == page["page"])["clicks"].to_list()
        assert list(read_counts(browser, "#went-to").values()) == expected_clicks


def test_card_has_no_exits_if_the_log_misses_clicks(browser, cafe_workspace, tmp_path):
    run = cafe_workspace.latest()
    note = wum.Note(level="warning", code=NoteCode.HIDDEN_CLICKS, text="Clicks are missing.")
    run = replace(run, about=run.about.model_copy(update={"note_records": [note]}))
    browser.open_file(write_html(run, tmp_path))
    assert browser.get_texts("#explorer dt") == ["Views", "Visitors", "Entries"]
    (card_text,) = browser.get_texts(".explored")
    assert "cannot show where people leave" in card_text
    assert "Likely next" not in card_text


def test_clicks_of_one_visitor_give_no_prediction(browser, cafe_workspace, tmp_path):
    run = cafe_workspace.latest()
    steps = run.tables["steps"].with_columns(visitors=pl.lit(1, pl.Int64))
    browser.open_file(write_html(replace(run, tables={**run.tables, "steps": steps}), tmp_path))
    assert browser.get_texts("#likely-next") == ["Likely next click: too few visits to tell."]


def test_explorer_search_matches_words_titles_and_urls(browser, cafe_report):
    browser.open_file(cafe_report)
    prices, jobs = f"Café prices · {PRICES_URL}", "Jobs · /jobs"
    for query, expected_options in {
        "PRICES cafe": [prices],
        "id=12 com_content": [prices],
        "caf%C3%A9": [prices],
        "https://www.example.com/index.php?option=com_content&Itemid=3&id=12#top": [
            prices,
            "/ (home)",
        ],
        "example.com/jobs/?utm_source=mail": [jobs],
        "https://example.com": ["/ (home)"],
        "/jobs": [jobs, "Jobs · /jobs/apply"],
        "jobs prices": [],
        "http://[ 100%": [],
    }.items():
        browser.fill_input(SEARCH_BOX, query)
        assert browser.get_texts(OPTIONS) == expected_options, query
    assert browser.get_texts("#explorer [role=status]") == ["No page matches."]


def test_selection_survives_reload_back_and_sharing(browser, cafe_report):
    browser.open_file(cafe_report)
    browser.find_element(SEARCH_BOX).send_keys("opening")
    browser.fill_input(SEARCH_BOX, "")
    browser.find_element(OPTIONS, f"Café prices · {PRICES_URL}").click()
    browser.wait_for_text(HEADING, PRICES_HEADING)
    shared_url = browser.driver.current_url
    browser.find_element("nav a", "Data quality").click()
    browser.wait_for_text("nav [aria-current]", "Data quality")
    browser.driver.refresh()
    assert browser.get_texts(HEADING) == [PRICES_HEADING]
    # The keystrokes of the search made one history entry.
    for expected_heading in (PRICES_HEADING, HOURS_HEADING, "/ (home)"):
        browser.driver.back()
        browser.wait_for_text(HEADING, expected_heading)
    browser.open_url(shared_url)
    assert browser.get_texts(HEADING) == [PRICES_HEADING]
    browser.wait_until(lambda: browser.is_in_viewport(HEADING))


def test_address_of_an_absent_page_shows_a_notice(browser, cafe_report):
    browser.open_file(cafe_report, "#page=/old<b>")
    assert "no figures for /old<b>." in browser.get_texts("#missing-page")[0]


def test_page_link_opens_its_card_on_a_phone(browser, cafe_report):
    browser.open_file(cafe_report, width=360)
    for _ in range(2):  # The second click does not change the fragment.
        browser.find_element("#findings a.page", "Café prices").click()
        browser.wait_for_text(HEADING, PRICES_HEADING)
        browser.wait_until(lambda: browser.is_in_viewport(HEADING))
        assert browser.get_texts(":focus") == [PRICES_HEADING]


def test_middle_click_opens_the_card_in_a_new_tab(browser, cafe_report):
    browser.open_file(cafe_report)
    driver, first_tab = browser.driver, browser.driver.current_window_handle
    actions = ActionChains(driver, duration=0)
    link = browser.find_element("#findings a.page", "Opening hours")
    actions.w3c_actions.pointer_action.click(link, MouseButton.MIDDLE)
    actions.perform()
    (new_tab,) = browser.wait_until(lambda: set(driver.window_handles) - {first_tab})
    driver.switch_to.window(new_tab)
    try:
        browser.wait_for_text(HEADING, HOURS_HEADING)
    finally:
        driver.close()
        driver.switch_to.window(first_tab)
    assert browser.get_texts(HEADING) == ["/ (home)"]


def test_report_is_usable_by_keyboard(browser, cafe_report):
    browser.open_file(cafe_report)
    for expected_text in ["Skip to the report", *browser.get_texts("nav a")]:
        browser.press_keys(Keys.TAB)
        assert browser.get_texts(":focus") == [expected_text]
        assert browser.is_in_viewport(":focus")
    browser.press_keys(Keys.ENTER)
    browser.wait_for_text("nav [aria-current]", "Data quality")
    browser.find_element(SEARCH_BOX).send_keys("jobs")
    browser.press_keys(Keys.DOWN, Keys.DOWN)
    browser.wait_for_text(HEADING, "Jobs /jobs/apply")


def test_every_section_link_has_a_target(browser, shop_report):
    browser.open_file(shop_report)
    assert not browser.evaluate(
        """[...document.querySelectorAll("a:not([data-page])")]
        .map((link) => link.hash).filter((hash) => !document.querySelector(hash))"""
    )


def test_the_index_of_hosts_links_to_each_series_on_a_phone(browser, write_report):
    host = "xn--e1afmkfd.example"
    lines = make_visit(1, "/", "/about-the-site").replace("www.example.com", host).splitlines(True)
    log = [f"{host}:443 {line}" for line in lines]
    directory = write_report(log, "hosts", per_host=True, every="week")
    browser.open_file(directory / "index.html", width=320)
    assert browser.get_texts("td.name a") == [f"пример.example ({host})"]
    assert browser.evaluate("document.documentElement.scrollWidth") <= 320
    browser.find_element("td.quiet a").click()
    browser.wait_for_text(".periods a", "All periods")
    assert browser.driver.current_url.endswith(f"/{host}/latest.html")


def test_periods_link_to_each_other_on_a_phone(browser, weekly_reports):
    browser.open_file(weekly_reports / "2024-W10.html", "#page=/cart", width=320)
    assert browser.get_texts(".periods a") == ["All periods", "Next"]
    browser.wait_for_text("nav [aria-current]", "Pages")
    browser.find_element(".periods a", "Next").click()
    browser.wait_for_text(".periods a", "Previous")
    assert browser.driver.current_url.endswith("/2024-W11.html#page=/cart")
    assert browser.get_texts(HEADING) == ["/cart"]
    assert all(browser.is_in_viewport(f".periods a:nth-child({n})") for n in (1, 2, 3))
    browser.find_element(".periods a", "All periods").click()
    browser.wait_for_text("td a", "11–17 Mar 2024")


def test_log_text_and_titles_are_escaped(browser, markup_report):
    browser.open_file(markup_report)
    for section in ("journeys", "pages", "findings"):
        section_text = browser.evaluate(f"document.querySelector('#{section}').textContent")
        assert MARKUP in section_text
        assert MARKUP_TITLE in section_text
    browser.fill_input(SEARCH_BOX, "alert(4)")
    assert browser.get_texts(HEADING) == [f"{MARKUP_TITLE} /a"]
    browser.fill_input(SEARCH_BOX, "/rare")
    browser.driver.refresh()
    assert browser.get_texts(f"{HEADING} .page") == [f"/rare{MARKUP}"]
    assert "<b>.example" in browser.get_texts("#came-from")[0]
    assert not browser.evaluate("document.querySelector(`img, a:not([href^='#'])`)")
    assert browser.evaluate("document.scripts.length") == 2


@pytest.mark.parametrize("browser_name", BROWSER_NAMES)
def test_content_security_policy_blocks_an_injected_script(browser_name, cafe_report, tmp_path):
    tampered_path = tmp_path / "tampered.html"
    script = "<script>document.title = 'ran'</script></body>"
    tampered_path.write_text(cafe_report.read_text("utf-8").replace("</body>", script), "utf-8")
    # In the shared browser, a late error message would fail the next test.
    browser = Browser(browser_name)
    with browser.driver:
        browser.open_file(tampered_path)
        assert browser.driver.title.startswith("example.com")
        browser.wait_until(lambda: "Blocked script-src" in str(browser.errors))


@pytest.mark.parametrize("width", [320, 820])
def test_narrow_viewport_has_no_horizontal_overflow(browser, markup_report, weekly_reports, width):
    for path in (markup_report, weekly_reports / "index.html"):
        browser.open_file(path, width=width)
        browser.evaluate("document.querySelectorAll('details').forEach((node) => node.open = true)")
        assert browser.evaluate("document.documentElement.scrollWidth") <= width


def test_text_contrast_meets_wcag_aa(browser, weekly_reports):
    for name in ("2024-W11.html", "index.html"):
        browser.open_file(weekly_reports / name)
        assert browser.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5
        browser.use_dark_styles()
        assert browser.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5


def test_content_is_visible_without_javascript(browser, shop_report, tmp_path):
    source = html.escape(shop_report.read_text("utf-8"))
    frame = f'<iframe sandbox width=1200 srcdoc="{source}">'
    (tmp_path / "frame.html").write_text(f"<meta charset=utf-8>{frame}</iframe>", "utf-8")
    browser.open_file(tmp_path / "frame.html")
    browser.driver.switch_to.frame(0)
    for selector in (".answers", ".flow", ".without-script table", ".plot"):
        assert browser.get_texts(selector)
    assert len(browser.get_texts("#rule-list tbody tr")) == 200
    assert browser.get_texts("input, button") == []


def test_print_has_every_row_and_no_control(browser, shop_report):
    browser.open_file(shop_report)
    browser.fill_input("#rule-list input", "thanks")
    rule_count = browser.evaluate("document.querySelectorAll('td .rule').length")
    link_count = browser.evaluate("document.querySelectorAll('.shortcut').length")
    text = browser.print_to_text()
    assert len(re.findall(r"Of sessions with(?! the first)", text)) == rule_count > 200
    assert text.count("Add link") == link_count
    assert "The most viewed pages." in text
    assert not re.findall(
        r"Show more|Showing \d|Search rules|Find a page|Evidence|more link|↕", text
    )
