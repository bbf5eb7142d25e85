"""Records that do not correspond to lines, compared with the standard library's writers."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

import wum
from support import ingest_hits, make_line, read_hits, to_stream
from wum.ingest.blocks import BlockReader
from wum.ingest.records import select_record_splitter

AGENTS = ['say "hi", {x}', "two\nlines", "[a]\\", 'ends in {"', "café\r\n\r\n,,,,,\n"]
ROWS = [
    {
        "agent": f"{AGENTS[index % 5]}{index}",
        "ip": "::1",
        "url": f"/{index}",
        "time": 1709553600 + index,
    }
    for index in range(40)
]
LINES = [make_line(n, f"/{n}", agent="é" * 9000 * (n % 3) + "x").rstrip() for n in range(12)]


def limit_buffer_size(monkeypatch, size):
    fill_buffer = BlockReader._fill_buffer
    monkeypatch.setattr(
        BlockReader, "_fill_buffer", lambda reader, buffer: fill_buffer(reader, buffer[:size])
    )


def format_table(**options):
    output = io.StringIO()
    writer = csv.DictWriter(output, ROWS[0], **options)
    writer.writeheader()
    writer.writerows(ROWS)
    return output.getvalue()


def split_line(line, part_size):
    return [line[start : start + part_size] for start in range(0, len(line), part_size)]


def format_docker_log():
    entries = (
        {"log": part, "stream": "stdout", "time": "2024-03-04T12:00:00Z"}
        for line in LINES
        for part in split_line(line + "\n", 8192)
    )
    return "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)


def format_cri_log():
    parts = (part for line in LINES for part in split_line(line + "\n", 8192))
    tagged_parts = (f"F {part}" if part.endswith("\n") else f"P {part}\n" for part in parts)
    return "".join(f"2024-03-04T12:00:00.1Z stdout {part}" for part in tagged_parts)


EXPECTED_ROWS = [(row["url"], row["agent"]) for row in ROWS]
EXPECTED_LINES = [(f"/{index}", line.split('"')[-2]) for index, line in enumerate(LINES)]
LOGS = {
    "compact array": (json.dumps(ROWS), EXPECTED_ROWS),
    "indented array": ("\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False), EXPECTED_ROWS),
    "item per line": ("[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]\n", EXPECTED_ROWS),
    "indented objects": (
        "".join(json.dumps(row, indent="\t") + "\n" for row in ROWS).replace("\n", "\r\n"),
        EXPECTED_ROWS,
    ),
    "csv": (format_table(), EXPECTED_ROWS),
    "quoted csv": (
        "\ufeff" + format_table(delimiter=";", quoting=csv.QUOTE_ALL).rstrip(),
        EXPECTED_ROWS,
    ),
    "docker": (format_docker_log(), EXPECTED_LINES),
    "cri": (format_cri_log(), EXPECTED_LINES),
}


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("buffer_size", [997, 1 << 20])
def test_records_are_read_across_buffers(workspace, monkeypatch, name, buffer_size):
    limit_buffer_size(monkeypatch, buffer_size)
    text, expected = LOGS[name]
    assert workspace.ingest(to_stream(text)).unreadable_count == 0
    assert read_hits(workspace).select("path", "agent").rows() == expected


@pytest.mark.parametrize("name", ["compact array", "indented objects", "docker", "cri"])
def test_growing_file_stores_each_record_once(workspace, name):
    text, expected = LOGS[name]
    content = text.encode()
    for size in [*sorted(random.Random(0).sample(range(500, len(content)), 6)), len(content)]:
        Path("log").write_bytes(content[:size])
        workspace.ingest("log")
    assert read_hits(workspace).select("path", "agent").rows() == expected
    assert "unreadable" not in workspace.mine()["ledger"]["reason"]


def test_lines_may_end_in_cr_in_every_buffer(monkeypatch):
    limit_buffer_size(monkeypatch, 300)
    rows = [f"1709553600,::1,/{index},title\r" for index in range(99)]
    rows[2] = rows[2].replace("title", '"two\nlines"')
    hits = ingest_hits(["time,ip,url,title\r", *rows])
    assert hits["path"].to_list() == [f"/{index}" for index in range(99)]


def test_overlapping_arrays_store_each_item_once(workspace):
    for index, rows in enumerate([ROWS[:30], ROWS[10:]]):
        Path(f"{index}.json").write_text(json.dumps(rows, indent=2))
        workspace.ingest(f"{index}.json")
    assert read_hits(workspace).select("path", "agent").rows() == EXPECTED_ROWS


def test_invalid_item_is_reported_with_its_line_number(workspace):
    text = json.dumps(ROWS[:3], indent=2).replace('"/1"', '"/1')
    (diagnosis,) = workspace.check(to_stream(text))
    assert (diagnosis.formats, [number for number, *_ in diagnosis.faults]) == ({"json": 2}, [8])


def test_lines_after_an_indented_object_are_read():
    text = json.dumps({"port": 80}, indent=2) + "\n" + make_line(0, "/a") + make_line(1, "/b")
    assert ingest_hits(text)["path"].to_list() == ["/a", "/b"]


@pytest.mark.parametrize("agent", ["curl", '"Mozilla, 5"', '""'])
def test_truncated_table_row_does_not_consume_later_rows(workspace, agent):
    rows = [f"170955360{index},::1,/{index},{agent}\n" for index in range(4)]
    rows[1] = '1709553601,::1,/1,"Mozi\n'
    assert workspace.ingest(to_stream(["time,ip,url,agent\n", *rows])).unreadable_count == 1
    assert read_hits(workspace)["path"].to_list() == ["/0", "/2", "/3"]


def test_long_line_of_words_is_matched_without_backtracking():
    assert select_record_splitter(b"a , " * 200 + b'""1\n') is None


def test_parts_from_different_streams_are_not_joined():
    first_line, second_line = make_line(0, "/a"), make_line(1, "/b")
    text = f"2024-03-04T12:00:00Z stderr P {first_line[:50]}\n"
    assert ingest_hits(f"{text}2024-03-04T12:00:00Z stdout F {second_line}")["path"].item() == "/b"


def test_journal_message_may_be_a_byte_array():
    message = make_line(0, "/caf@").encode().replace(b"@", b"\xe9")
    with wum.Workspace(db=":memory:") as workspace:
        workspace.ingest(to_stream(json.dumps({"_PID": "1", "MESSAGE": list(message)}) + "\n"))
        assert read_hits(workspace)["path"].item() == r"/caf\xe9"


def test_omitted_journal_message_has_the_remedy_as_its_cause(workspace):
    (diagnosis,) = workspace.check(to_stream('{"_PID":"1","MESSAGE":null}\n{"a":1}\n'))
    assert ["--all" in cause for _, cause, _ in diagnosis.faults] == [True, False]
