import zlib

import pytest

from support import analyse_text, make_line, make_visit

WORDS = ["shoes", "hats", "boots"]
NEUTRAL_URL = "/list?what={}"


def is_learned(url_template, common_values, rare_values, extra_lines=(), size=None):
    """Return whether the parameter is kept. Values differ in size, unless rare ones have `size`."""
    log = list(extra_lines)
    for visitor, value in enumerate(common_values * 8 + rare_values):
        distinct_size = 2000 + zlib.crc32(value.encode()) % 90_000
        response_size = size if size and value in rare_values else distinct_size
        url = url_template.format(value)
        log += [make_visit(visitor, "/"), make_line(20, url, visitor, "/", size=response_size)]
    return analyse_text(log)["pages"]["page"].str.contains(r"\?").any()


def make_crawl(*urls):
    return [make_line(0, url, 999, agent="Googlebot/2.1") for url in urls]


@pytest.mark.parametrize(
    ("common_values", "rare_values"),
    [
        (WORDS, ["Erika+Mustermann+divorce"]),
        ([*WORDS, "red+shoes"], ["sock", "blue%20suede%20shoes", "size+44+boots"]),
        (WORDS, ["Shoes", "hats+", "sock"]),
    ],
)
def test_parameter_with_typed_values_is_dropped(common_values, rare_values):
    assert not is_learned(NEUTRAL_URL, common_values, rare_values)


@pytest.mark.parametrize(
    "url_template",
    ["/find?what={}", "/de/suche.php?w={}", "/list?keys={}", "/list?what={}&where=&go=+"],
)
def test_search_form_with_single_words_is_dropped(url_template):
    assert not is_learned(url_template, WORDS, [])


def test_single_words_with_empty_results_are_dropped():
    assert not is_learned(NEUTRAL_URL, WORDS, ["shoos", "kilt", "gaiters"], size=1500)


def test_single_words_that_crawlers_never_find_are_dropped():
    assert not is_learned(NEUTRAL_URL, WORDS, [], make_crawl("/"))


@pytest.mark.parametrize(
    ("common_values", "rare_values"),
    [
        (WORDS, ["socks", "Shoes"]),
        (WORDS, ["socks", "kilts", "gaiters"]),
        (["12", "13", "14"], ["12+and+more"]),
        (["Main_Page", "Recent_changes", "Help"], ["main+page"]),
        (["Garden+Tools", "Power+Tools", "Paint"], ["Hand+Tools", "Glue", "Door+Locks"]),
        (["Nails", "Screws", "Paint"], ["Hand+Tools", "Door+locks"]),
    ],
)
def test_parameter_with_linked_values_is_kept(common_values, rare_values):
    assert is_learned(NEUTRAL_URL, common_values, rare_values)


def test_menu_name_outweighs_rare_phrases():
    assert is_learned("/list?category={}", WORDS, ["rain+coats"])


def test_arrivals_from_search_engines_outweigh_rare_phrases():
    arrivals = [
        make_line(0, NEUTRAL_URL.format(value), 900 + index, "https://www.google.com/", size=0)
        + make_line(0, "/logo.png", 900 + index, NEUTRAL_URL.format(value))
        for index, value in enumerate(WORDS)
    ]
    assert is_learned(NEUTRAL_URL, WORDS, ["rain+coats"], arrivals)


def test_crawled_values_count_as_linked():
    crawl = make_crawl(*(f"/find?what={value}" for value in WORDS))
    assert is_learned("/find?what={}", WORDS, ["rain+coats"], crawl)
