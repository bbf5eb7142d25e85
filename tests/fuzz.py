"""Mutate log lines and format strings. Fail on a PluginError or on any error but a WumError.

Run as `NUMBA_BOUNDSCHECK=1 python -m fuzz ROUNDS`, with tests/ on the Python path.
"""

import io
import random
import sys
from contextlib import suppress

import numpy as np

import wum
from samples import FORMAT_STRINGS, SAMPLES

MUTATION_TOKENS = [
    *(bytes([byte]) for byte in b'"\\ []{},:%$-\t\0\xff\r#'),
    *(b"\\x", b"\\u", b"\\ud83d", b"?", b"9" * 25, b"://", b"\xef\xbb\xbf", b"#Fields:"),
    *(b"%{", b"${", b"~h{"),
]


def mutate_text(rng, text):
    data = bytearray(text.encode())
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(data) + 1)
        length = rng.choice([0, 0, 1, 1, rng.randrange(20), len(data)])
        data[offset : offset + length] = rng.choice([b"", *MUTATION_TOKENS])
    return bytes(data)


def ingest_and_mine(lines, **settings):
    try:
        with wum.Workspace(db=":memory:", **settings) as workspace:
            log = b"\n".join(lines)
            workspace.ingest(io.BytesIO(log), io.BytesIO(log[: len(log) // 2]))
            workspace.mine()
    except wum.PluginError:
        raise
    except wum.WumError:
        pass


def main(round_count):
    with suppress(IndexError):
        wum.kernel(wum.find_byte)(np.zeros(40, np.uint8), 1, 0, 39)
        sys.exit("bounds checks are off")
    rng = random.Random(round_count)
    for _ in range(round_count):
        ingest_and_mine(
            [mutate_text(rng, text) for _, text, _ in SAMPLES for _ in range(30)], analyses=[]
        )
        for _, text, _ in rng.sample(SAMPLES, 6):
            ingest_and_mine(
                [text.encode(), *(mutate_text(rng, text) for _ in range(rng.choice([1, 200])))],
                analyses=[],
            )
        for format_string, text, _ in FORMAT_STRINGS:
            lines = [text.encode(), *(mutate_text(rng, text) for _ in range(100))]
            for candidate_format in [
                format_string,
                *(mutate_text(rng, format_string).decode(errors="replace") for _ in range(4)),
            ]:
                with (
                    suppress(wum.SettingsError),
                    wum.Workspace(db=":memory:", format=candidate_format) as workspace,
                ):
                    list(workspace.check(io.BytesIO(b"\n".join(lines))))


if __name__ == "__main__":
    main(int(sys.argv[1]))
