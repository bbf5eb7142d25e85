"""The logs that are timed, written to the current directory."""

import gzip
import ipaddress
import json
import os
import re
import subprocess
import time
from datetime import date, timedelta
from pathlib import Path

from benchmarks.speed.timing import PYTHON

_ROOT = Path(__file__).resolve().parents[3]
SHARED = Path(os.environ.get("WUM_SHARED", _ROOT.parent / "shared")).resolve() / "data"

_W3C_FIELDS = {
    "visitor": "c-ip",
    "method": "cs-method",
    "path": "cs-uri-stem",
    "query": "cs-uri-query",
    "status": "sc-status",
    "bytes": "sc-bytes",
    "referrer": "cs(Referer)",
    "agent": "cs(User-Agent)",
}


def write_grown_log(million_lines):
    """Write the journal and blogs logs repeatedly, each copy with new visitors."""
    path = Path(f"grown-{million_lines}.log")
    if not path.exists():
        logs = (
            gzip.decompress((SHARED / f"logs/{log_name}.log.gz").read_bytes())
            for log_name in ("journal-2011", "blogs-2016")
        )
        text = b"".join(log[: log.rfind(b"\n") + 1] for log in logs)
        with path.open("wb") as file:
            for copy_index in range(round(million_lines * 1e6 / text.count(b"\n"))):
                file.write((b"\n" + text).replace(b"\n100.", b"\n%d." % (20 + copy_index))[1:])
    return path


def write_catalogue_log(million_lines):
    """Write the shop's log repeatedly, with new visitors and 60 times its products and images."""
    path = Path(f"catalogue-{million_lines}.log")
    text = gzip.decompress((SHARED / "logs/shop-2019.log.gz").read_bytes())
    text = re.sub(rb'(?<=/)(?=\d{3,6}[/ ?"])', b"\0", b"\n" + text[: text.rfind(b"\n")])
    with path.open("wb") as file:
        for copy_index in range(round(million_lines * 1e6 / text.count(b"\n"))):
            text_copy = text.replace(b"\0", b"%d" % (10 + copy_index % 60))
            text_copy = text_copy.replace(b"\n100.", b"\n%d." % (20 + copy_index % 100))
            day = (date(2019, 1, 22) + timedelta(copy_index)).strftime("%d/%b/%Y").encode()
            file.write(text_copy.replace(b"22/Jan/2019", day)[1:] + b"\n")
    return path


def write_simulated_log(visits):
    path = Path(f"simulated-{visits}.log")
    if not path.exists():
        subprocess.run(
            f"{PYTHON} -m wum.simulator --visits {visits} > {path}", shell=True, check=True
        )
    return path


def make_line(line_index, visitor, url):
    address = ipaddress.ip_address("100.64.0.0") + visitor
    timestamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1_700_000_000 + line_index))
    return (
        f'{address} - - [{timestamp}] "GET /{url} HTTP/1.1" 200 9 "-" "Mozilla/5.0 Firefox/128.0"\n'
    )


def write_w3c(exported_hits, path):
    with exported_hits.open() as rows, path.open("w") as w3c_file:
        print("#Fields: date time", *_W3C_FIELDS.values(), file=w3c_file)
        for row in map(json.loads, rows):
            values = (str(row[name] or "-").replace(" ", "+") for name in _W3C_FIELDS)
            print(row["time"][:10], row["time"][11:19], *values, file=w3c_file)


def add_cdn_address(line_index, line):
    client, other_fields = line.split(" ", 1)
    return f'172.70.{line_index % 31}.{line_index % 251} {other_fields} "{client}"'


ENVELOPES = {
    "log.cdn": add_cdn_address,
    "log.syslog": lambda _, line: f"Mar  4 12:00:06 web nginx: {line}",
    "log.docker": lambda _, line: json.dumps({"log": f"{line}\n", "stream": "stdout"}),
}


def write_wrapped(log):
    for name, wrap_line in ENVELOPES.items():
        with log.open() as lines, Path(name).open("w") as file:
            file.writelines(
                f"{wrap_line(line_index, line[:-1])}\n" for line_index, line in enumerate(lines)
            )
