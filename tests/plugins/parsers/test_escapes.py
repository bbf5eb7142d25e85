import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wum
from samples import COMBINED
from support import ingest_hits, make_line, make_plugin
from wum_plugins.parsers.engine.escapes import unescape_backslashes

TEXT_STRATEGY = st.text(
    st.characters(codec="utf-8", min_codepoint=1) | st.sampled_from('\\"/uxn0d8')
)


@given(TEXT_STRATEGY, st.booleans())
def test_json_escapes_round_trip(text, ensure_ascii):
    escaped_text = json.dumps(text, ensure_ascii=ensure_ascii)[1:-1].replace("/", "\\/")
    assert unescape_backslashes(escaped_text.encode()) == text.encode()


@given(
    st.binary().map(lambda raw: raw.replace(b"\0", b"")), st.sampled_from(["\\x%02x", "\\x%02X"])
)
def test_hex_escapes_round_trip(raw, template):
    assert unescape_backslashes("".join(template % byte for byte in raw).encode()) == raw


@pytest.mark.parametrize(
    "text",
    [r"\x00", r"\u0000", r"\ud83d.", r"\ude00\ud83d", r"\x4", r"\xg1", r"\u00e", r"\q", "a\\"],
)
def test_invalid_and_nul_escapes_are_preserved(text):
    assert unescape_backslashes(text.encode()) == text.encode()


@pytest.mark.parametrize(
    "wrapped_line",
    [
        b"Mar  4 12:00:06 h\xe9te nginx: " + COMBINED.encode(),
        f"Mar  4 12:00:06 hôte nginx: {COMBINED}".encode(),
        f"мар  4 12:00:06 web nginx[3]: {COMBINED}".encode(),
        f"\x1b[36mcafé_1  |\x1b[0m {COMBINED}".encode(),
        f"\x1b[36;1mweb-1  | \x1b[0m{COMBINED}".encode(),
        json.dumps({"log": f" {COMBINED}\r\n"}).encode(),
        json.dumps(
            {"log": {"offset": 7}, "error": {"message": "no"}, "message": COMBINED}
        ).encode(),
        json.dumps({"MESSAGE": COMBINED, "_COMM": "nginx"}).encode(),
    ],
)
def test_wrapped_line_parses_like_its_payload(wrapped_line):
    expected, actual = ingest_hits(COMBINED.encode() + b"\n" + wrapped_line + b"\n").rows()
    assert actual == expected


@pytest.mark.parametrize("key", ["log", "message"])
def test_envelope_payload_may_be_a_json_object(key):
    payload = {"time": "2024-03-04T12:00:05Z", "ip": "::1", "url": '/"\\n', "tls": {"on": [{}]}}
    lines = (
        f"{json.dumps(record)}\n" for record in (payload, {"tags": [], key: payload, "at": {}})
    )
    hits = ingest_hits(lines)
    assert hits["path"].to_list() == ['/"\\n'] * 2
    assert hits.n_unique() == 1


def test_plugin_envelope_unwraps_lines():
    class BracketEnvelope(wum.Envelope):
        name = "bracketed"

        def unwrap(self, lines):
            return wum.Lines.of(lines.texts().str.extract("^<<(.*)>>$"))

    log = [f"<<{make_line(0, '/a')[:-1]}>>\n", "<<broken\n", f"<<{make_line(1, '/b')[:-1]}>>\n"]
    hits = ingest_hits(
        log, format="bracketed", extra_plugins=[make_plugin("wum_parsers", BracketEnvelope)]
    )
    assert hits["path"].to_list() == ["/a", "/b"]


@pytest.mark.parametrize(("start_shift", "end_shift"), [(-(10**9), 0), (0, 10**9)])
def test_an_envelope_may_not_return_offsets_outside_its_data(start_shift, end_shift):
    class ShiftingEnvelope(wum.Envelope):
        name = "shifting"

        def unwrap(self, lines):
            return wum.Lines(lines.data, lines.starts + start_shift, lines.ends + end_shift)

    plugin = make_plugin("wum_parsers", ShiftingEnvelope)
    with pytest.raises(wum.WumError, match="lines within `data`"):
        ingest_hits([make_line(0, "/a")], format="shifting", extra_plugins=[plugin])
