"""Zip and tar archives are read like directories."""

import gzip
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

import pytest

import wum
from support import ingest_hits, make_line, read_hits, to_stream
from wum.ingest import archives, decompression

SUFFIXES = ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"]


def make_log(start, stop):
    return "".join(make_line(60 * index, f"/{index}") for index in range(start, stop)).encode()


def write_archive(path, members):
    if path.endswith("zip"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return
    with tarfile.open(path, f"w:{path.partition('.tar')[2][1:]}") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def get_page_numbers(workspace):
    return sorted(int(path[1:]) for path in read_hits(workspace)["path"])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_line_is_stored_once_across_archives_and_loose_files(workspace, caplog, suffix):
    members = {
        "logs/access.log": make_log(40, 60).rstrip(),
        "logs/error.log": b"[error] no such file\n" * 5,
        "logs/access.log.1": make_log(20, 40),
        "logs/access.log.2.gz": gzip.compress(make_log(0, 20)),
        "logs/empty.log": b"",
        "__MACOSX/logs/._access.log": b"\0\5\x16\7\n" * 5,
    }
    write_archive(f"first.{suffix}", members)
    write_archive(f"second.{suffix}", members | {"logs/access.log": make_log(40, 70)})
    Path("access.log").write_bytes(make_log(20, 80))
    new_counts = [
        workspace.ingest(log).new_count
        for log in (f"first.{suffix}", f"first.{suffix}", f"second.{suffix}", "access.log", ".")
    ]
    assert new_counts == [60, 0, 11, 10, 0]  # The 11 include the line that had no terminator.
    assert get_page_numbers(workspace) == list(range(80))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_members_of_a_pruned_archive_cause_no_warning(tmp_cwd, caplog):
    write_archive("logs.tar.gz", {"a.log.gz": gzip.compress(make_log(0, 3000))})
    with wum.Workspace(analyses=[], older_than="1d") as workspace:
        workspace.ingest("logs.tar.gz")
        workspace.prune(force=True)
        assert workspace.ingest("logs.tar.gz").new_count == 0
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_archive_is_detected_by_content_and_writes_no_member(workspace, tmp_cwd, suffix):
    write_archive(f"download.{suffix}", {"../a.log": make_log(0, 2), "/b.log": make_log(2, 4)})
    Path(f"download.{suffix}").rename("download")
    assert [diagnosis.source for diagnosis in workspace.check("download")] == [
        "download/a.log",
        "download/b.log",
    ]
    assert [path.name for path in tmp_cwd.iterdir()] == ["download"]
    assert not Path("../a.log").exists()


def test_log_with_the_tar_magic_as_text_is_no_archive(tmp_cwd):
    line = make_line(0, "/@ustard")
    Path("log").write_text(line.replace("@", "m" * (257 - line.index("@"))))
    assert len(ingest_hits(Path("log"))) == 1


@pytest.mark.parametrize("suffix", ["zip", "tar", "tar.gz", "tar.xz"])
def test_truncated_archive_is_refused(workspace, suffix):
    write_archive(path := f"logs.{suffix}", {"a.log": make_log(0, 900), "b.log": make_log(0, 900)})
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(wum.WumError, match="truncated"):
        workspace.ingest(path)


def test_corrupt_tar_header_is_not_taken_for_the_end(workspace):
    write_archive("logs.tar", {"a.log": make_log(0, 9), "b.log": make_log(9, 20)})
    Path("logs.tar").write_bytes(Path("logs.tar").read_bytes().replace(b"b.log", b"c.log"))
    with pytest.raises(wum.WumError, match="truncated or corrupt"):
        workspace.ingest("logs.tar")


def test_archive_without_a_log_is_an_error(workspace):
    write_archive("site.zip", {"index.html": b"<html>\n"})
    with pytest.raises(wum.WumError, match=r"No file in site\.zip could be read"):
        workspace.ingest("site.zip")


@pytest.mark.parametrize("suffix", ["zip", "tar.gz"])
def test_piped_and_nested_archives_are_reported(workspace, caplog, suffix):
    write_archive(path := f"inner.{suffix}", {"a.log": make_log(0, 9)})
    with pytest.raises(wum.WumError, match="archive in a pipe"):
        workspace.ingest(to_stream(Path(path).read_bytes()))
    write_archive("outer.tar", {path: Path(path).read_bytes(), "b.log": make_log(9, 20)})
    assert workspace.ingest("outer.tar").new_count == 11
    assert f"Skipped outer.tar/{path}: it is an archive" in caplog.text


def test_spreadsheet_is_refused_by_its_type(workspace):
    write_archive("hits.zip", {"[Content_Types].xml": b"<Types/>", "xl/workbook.xml": b"<a/>"})
    with pytest.raises(wum.WumError, match="Save a table as CSV"):
        workspace.ingest("hits.zip")


def test_export_does_not_replace_an_archive(tmp_cwd):
    write_archive("logs.tar.gz", {"a.log": make_log(0, 9)})
    with wum.Workspace(export_to="logs.tar.gz", export_as="csv") as workspace:
        workspace.ingest("logs.tar.gz")
        with pytest.raises(wum.WumError, match="would overwrite the archive"):
            workspace.export("hits")


def test_entry_count_is_limited(workspace, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 2)
    write_archive("logs.zip", dict.fromkeys("abc", make_log(0, 1)))
    with pytest.raises(wum.WumError, match="more than 2 entries"):
        workspace.ingest("logs.zip")


def test_tar_header_size_is_limited(workspace):
    write_archive("logs.tar.gz", {"x" * (5 << 20): make_log(0, 1)})
    with pytest.raises(wum.WumError, match="truncated or corrupt"):
        workspace.ingest("logs.tar.gz")


@pytest.mark.parametrize("compress", [bytes, lzma.compress])
def test_compression_ratio_applies_to_all_members_together(workspace, monkeypatch, compress):
    monkeypatch.setattr(decompression, "_MIN_RATIO_CHECK_BYTES", 2 << 20)
    members = {f"{index}.log": compress(b"\0" * (1 << 20)) for index in range(9)}
    write_archive("bomb.tar.xz", members)
    with pytest.raises(wum.WumError, match="expands more than"):
        workspace.ingest("bomb.tar.xz")


def test_repetitive_log_is_within_the_compression_ratio(monkeypatch):
    monkeypatch.setattr(decompression, "_MIN_RATIO_CHECK_BYTES", 0)
    log = "".join(make_line(second, "/healthz") * 100 for second in range(900)).encode()
    compressed_log = lzma.compress(log, preset=1)
    assert len(log) > 1000 * len(compressed_log)
    decompression.check_compression_ratio(len(log), len(compressed_log))
