"""Secrets and personal data in URLs. In a template, `<value>` marks the text that is hashed."""

import re
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wum
from support import SITE, analyse_text, get_session_paths, ingest_hits, make_line, make_visit
from wum.config.settings import IngestSettings
from wum.ingest.redaction.redactor import SecretRedactor
from wum.net.hashing import TOKEN_PATTERN, Hasher

SECRET_TEMPLATES = [
    "/a?id=7&access_token=<abc>&q=x",
    "/a?Password=<abc>&PHPSESSID=<1>&apiKey=<2>&user[pass]=<3>",
    "/a?X-Amz-Signature=<abc>&code=<4>&sid=<5>&2fa_token=<6>",
    "/a?token=&code=&email=&q=tea",
    "/a?p=12;sid=<abc>&amp;key=<d>",
    "/a?password=<ab;cd>&newPwd=<%26x>&pass1=<2>&hmac=<YQ==>",
    "/a?user%5Bpassword%5D=<1>&my%20token=<2>",
    "/a?pin=<3>&otpCode=<4>&invite_code=<1>&secureKey=<3>",
    "/a?next=<%2Freset%3Ftoken%3Dabc>&y=z",
    "/a?next=<%252Fx%253Ftoken%253DS>",
    "/a?next=<%2Finvite%2F9f8e7d6c5b4a39281706>",
    "/a?<next%3D1%2526api_key%253DS>",
    "/a?data=<%7B%22password%22%3A%22x%22%7D>",
    "/a?x=<eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.SflKxw>",
    "/a;jsessionid=<0123ABC>",
    "/(S(<lit3py55t21z5v55>))/a.aspx",
    "/(X(1)S(<lit3py55t21z5v55>))/a.aspx",
    "/reset/MQ/<c3k2ab-9f8e7d6c5b4a39281706f5e4d3c2b1a0>/",
    "/user/reset/7/1709553605/<Zq3_xT9vLm2Kp8Rw>/login",
    "/password_resets/<mXk3VqZ8rT-a1BfYw9Lp2g>/edit",
    "/en/Verify-Email/<3f2504e0-4f89-41d3-9a0c-0305e82c3301>",
    "/unsubscribe/<3f2504e04f8941d39a0c>/<9f8e7d6c5b4a39281706>?l=1",
    "/confirm/<ImFubiI.ZeW3xQ.k9XvB2mTq7LcR4yPw1Zd>",
    "/verification/<q67JXA0dJ1dt>.js",
    "/verify/<73910264>",
]
PERSONAL_VALUES = [
    "ann@example.org",
    "ann.o'lee%40example%2Ecom",
    "ann%2540example.org",
    "ren%C3%A9e@b%C3%BCcher.example",
    "ann@v2corp.example",
    "ann@163.com",
    "ann@%D0%BF%D1%80%D0%B8%D0%BC%D0%B5%D1%80.%D1%80%D1%84",
    "ann(at)example.org",
    "YW5uLmxlZUBleGFtcGxlLm9yZw==",
    "YW5uLmxlZUBleGFtcGxlLm9yZw",
    "eyJlIjoiYW5uQGV4YW1wbGUub3JnIn0%3D",
    "5555555555554444",
    "4012-8888-8888-1881",
    "3782%20822463%2010005",
    "GB82WEST12345698765432",
    "DE89+3704+0044+0532+0130+00",
    "078-05-1120",
    "+442079460958",
    "%2B49%20(30)%205550100",
    "(202)+555-0143",
    "202.555.0143",
    "020+7946+0958",
    "01.99.00.12.34",
    "198.51.100.7",
    "198.51.100.7:8080",
    "10.1.2.3",
    "2001:db8::7",
    "2001%3Adb8%3A1%3A2%3A3%3A4%3A5%3A6",
    "48.85837,2.29448",
]
PERSONAL_TEMPLATES = [
    *(f"/a?x=<{value}>" for value in PERSONAL_VALUES),
    *(f"/a/<{value}>/b" for value in PERSONAL_VALUES),
    "/a?x=<221B+Baker+Street>&y=<12+rue+de+la+Paix>",
    "/a?x=<Musterstra%C3%9Fe+12>",
    "/a?<ann@example.org=1>",
    "/a?x=<8.8.4.4>",
    "/whois/<8.8.4.4>",
    "/avatars/<ann@example.org>.png",
    "/sms/<2025550143>",
    "/patients/<Ann-Lee-19750131>",
    "/a?lat=<48.8583712>&lng=<2.29>&zip=<SW1A+1AA>&q=cafe",
    *(
        f"/a?{name}=<abc>"
        for name in (
            *("kennwort", "contrase%C3%B1a", "senha", "%D0%9F%D0%B0%D1%80%D0%BE%D0%BB%D1%8C"),
            *("%E5%AF%86%E7%A0%81", "firstName", "pr%C3%A9nom", "geburtsdatum", "user[dob]"),
            *("fecha_nacimiento", "telefono", "billingAddress", "indirizzo", "cc-number", "cvc"),
            *("billing_address_1", "shipping_city", "address_1", "address[0][city]", "shipToTown"),
            *("billing%5Bcity%5D", "guestPhone", "order.address.line2", "pass_2"),
        )
    ),
    "/a?p=1234&name=<Ann>&f7=<1975-01-31>&agree=on&email=<x>&utm_source=news&note=",
    "/a?phone_1=<07700900112>",
    "/a?mobile_2=<07700900112>",
    "/a?dob[day]=<19>&dob[month]=<11>&dob[year]=<1979>&agree=1",
    "/a?birth_day=<17>&birth_month=<3>&birth_year=<84>&step=2",
    "/a?user%5Bdob_mm%5D=<3>&house_number=<12>",
    "/a?name=<Ann>&to=<ann@example.org>",
    "/a?name=<Ann>&mobile=<01705550100>",
]
PUBLIC_URLS = [
    "/a?phone_model=pixel&shipping_method=express&day=19&month=11&year=1979&address_1=1",
    "/a?hotel=1&spin=2&pinned=3&keyword=tea&monkey=1&author=lee&passage=3",
    "/a?zip=1&mobile=android&show_email=yes&card=black-lotus&city=Paris&ln=en&q=tea",
    "/?p=12&title=Main_Page&name=Ada_Lovelace&date=1980-02-29&country_code=fr",
    "/?utm_source=newsletter&utm_medium=email&utm_campaign=2024-03-04",
    "/a.js?ver=1.2.3.4&v=20.1.30.4&app_version=120.0.60.71",
    "/a?id=4012888888881882&t=1709553605123&isbn=978-0-306-40615-7&ean=4006381333931",
    "/a?at=2024:10:00:00&q=top+10+road+bikes&cursor=Y3Vyc29yOnYyOjEyMzQ1",
    "/releases/1.2.3.4/",
    "/releases/24.10.100.2/notes",
    "/manual/3.2.1.4",
    "/plugins/editor-4.25.1.2/a.js",
    "/setup_12.0.31.5.exe",
    "/2024/03/04/10-downing-street-1234567890",
    "/news/2024-03-04-1200/20240304",
    "/status/1764623456789012345",
    "/phone/pixel-9/1234567",
    "/docs/Face::add",
    "/logo@2x.png",
    "/logo@1.5x.3fa9c1.webp",
    "/icon@dark.svg",
    "/@ann@example.social",
    "/npm/react@v18.beta/vue@3.4.0-rc.min.js",
    "/password/how-to-reset-2fa-on-win10-or-ps5",
    "/Password/ResetPasswordConfirmation",
    "/password/%D8%B1%D9%85%D8%B2-%D8%B9%D8%A8%D9%88%D8%B1",
    "/commit/9f8e7d6c5b4a39281706f5e4d3c2b1a0",
    "/presets/3f2504e0-4f89-41d3-9a0c-0305e82c3301",
]
TEMPLATES = SECRET_TEMPLATES + PERSONAL_TEMPLATES + PUBLIC_URLS


def build_url(template):
    return re.sub("[<>]", "", template)


def mask_hashes(text):
    return re.sub(TOKEN_PATTERN, "<>", text)


def redact_urls(urls, key=b"key", **options):
    redactor = SecretRedactor(Hasher(key), IngestSettings(**options))
    return redactor.redact_urls(pl.Series(urls, dtype=pl.String)).to_list()


@pytest.fixture(scope="module")
def redacted_urls():
    return dict(zip(TEMPLATES, redact_urls(list(map(build_url, TEMPLATES))), strict=True))


@pytest.mark.parametrize("template", TEMPLATES)
def test_only_the_marked_values_are_hashed(template, redacted_urls):
    assert mask_hashes(redacted_urls[template]) == re.sub("<.*?>", "<>", template)


def test_a_stored_referrer_equals_the_stored_request_that_it_names():
    urls = map(build_url, TEMPLATES)
    hits = ingest_hits(
        make_line(0, url, referrer=f"https://ann:pw@www.example.com{url}") for url in urls
    )
    requests = hits.select(pl.concat_str("path", "query", separator="?", ignore_nulls=True))
    assert list(map(mask_hashes, requests["path"])) == [re.sub("<.*?>", "<>", t) for t in TEMPLATES]
    assert hits["referrer"].to_list() == (SITE + requests["path"]).to_list()


def test_redacted_urls_are_unchanged_by_a_second_redaction(redacted_urls):
    redacted = list(redacted_urls.values())
    assert redact_urls(redacted, key=b"other key") == redacted


URL_PARTS = [*"/?&#;=@:%.", "//", "a", "token", "email", "reset", "(S(", "))", "%3D", "a@b.org"]


@settings(max_examples=25, deadline=None)
@given(st.lists(st.lists(st.sampled_from(URL_PARTS), max_size=9).map("".join), max_size=9))
def test_a_result_does_not_depend_on_the_other_urls(urls):
    assert redact_urls([None, *urls]) == [None, *(redact_urls([url])[0] for url in urls)]


def test_a_hash_depends_on_the_key_and_the_decoded_value():
    first, encoded, other = redact_urls(["/a@b.org", "/a%40b.org", "/c@b.org"])
    assert first == encoded != other
    assert redact_urls(["/a@b.org"], key=b"other key") != [first]


@pytest.mark.parametrize(
    ("target", "referrer"),
    [
        ("198.51.100.7:443", "http://198.51.100.7:8080/a"),
        ("[2001:db8::7]:443", "http://[2001:db8::7]/"),
        ("http://198.51.100.7/a", "https://ec2-198-51-100-7.example.net/"),
        ("http://198.51.100.7.example.net/a", "mailto:marguerite@example.org"),
        ("http://marguerite@example.org/a", "http://marguerite%40example.org/"),
        ("marguerite@example.org:25", "/#access_token=marguerite"),
    ],
)
def test_hosts_and_request_targets_keep_no_address(target, referrer):
    method = "GET" if "//" in target else "CONNECT"
    hits = ingest_hits(make_line(0, target, referrer=referrer, method=method))
    stored_text = str(hits.select("host", "path", "query", "referrer").row(0))
    assert not re.search("198.51|db8:|marguerite", stored_text)


def test_parameters_and_directories_can_be_declared_secret_or_public():
    urls = [
        "/?code=A1&Colour=red&sku=202-555-0143&a[b]=c",
        "/?code=ann@example.org",
        "/tokens/0x3f2504e04f8941d39a0c",
        "http://10.0.0.5:8080/a",
    ]
    options = {
        "secret_parameters": ["colour", "a[b]"],
        "public_parameters": ["code", "sku", "tokens", "10.0.0.5"],
    }
    assert list(map(mask_hashes, redact_urls(urls, **options))) == [
        "/?code=A1&Colour=<>&sku=202-555-0143&a[b]=<>",
        "/?code=<>",
        *urls[2:],
    ]


def test_check_hashes_secrets_in_samples_and_unreadable_lines(tmp_cwd):
    url = "/a?token=hunter2&to=ann@example.org"
    Path("log").write_text(make_line(0, url, referrer=url) + make_line(1, url)[:90] + "\n")
    with wum.Workspace() as workspace:
        (diagnosis,) = workspace.check("log")
    assert mask_hashes(diagnosis.samples[0]["query"]) == "token=<>&to=<>"
    assert mask_hashes(diagnosis.faults[0][2]).startswith(make_line(1, "/a?token=<>&to=<>")[:65])
    assert not re.search("hunter2|ann@", repr(diagnosis))
    assert list(tmp_cwd.iterdir()) == [tmp_cwd / "log"]


def test_hashed_product_codes_stay_distinct_pages():
    sizes = {"KETTLE": 24000, "TOASTER": 31000, "MIXER": 18000}
    log = [
        make_visit(visitor, "/") + make_line(30, f"/product?code={code}", visitor, "/", size=size)
        for visitor, (code, size) in enumerate([*sizes.items()] * 10)
    ]
    pages = {session[-1] for session in get_session_paths(analyse_text(log))}
    assert list(map(mask_hashes, pages)) == ["/product?code=<>"] * 3


@pytest.mark.parametrize(
    "template",
    ["/{page};jsessionid={id}", "/{page};sid={id}", "/(S({id}))/{page}", "/{page}?sid={id}"],
)
def test_session_ids_do_not_split_a_page(template):
    log = [
        make_visit(visitor, *(template.format(page=page, id=f"a1b2c3d4{visitor}") for page in "ab"))
        for visitor in range(10)
    ]
    assert get_session_paths(analyse_text(log)) == [["/a", "/b"]] * 10


@pytest.mark.parametrize(
    "build_request",
    [
        lambda visitor: (
            f"sid={visitor // 3 if visitor < 12 else visitor}",
            999 + visitor // 3 * 99,
        ),
        lambda visitor: (f"sid={visitor // 3 if visitor < 12 else visitor}", "-"),
        lambda visitor: (f"nonce={visitor // 30}", 1000 + visitor // 30 * 100),
    ],
    ids=["a few shared session ids", "no sizes", "a nonce that changes with the page's size"],
)
def test_secret_parameters_are_not_learned_as_page_names(build_request):
    log = [
        make_visit(visitor, "/") + make_line(30, f"/a?{query}", visitor, "/", size=size)
        for visitor, (query, size) in enumerate(map(build_request, range(90)))
    ]
    assert {session[-1] for session in get_session_paths(analyse_text(log))} == {"/a"}


def test_a_hashed_host_is_not_reported_as_the_origin():
    log = [make_visit(visitor, "/", "/a").replace(SITE, "http://10.0.0.5") for visitor in range(9)]
    assert analyse_text(log, analyses=["traffic"])["totals"]["origin"].to_list() == [None]
