"""Lines of an id, a gap and a value, as Kaldi, ESPnet and fairseq write them."""

import re
from collections.abc import Iterator
from pathlib import Path

from croupier._base.checks import show
from croupier.manifests import text
from croupier.manifests.table import Table

_TIME = r"(-?[\d.]+(?:e[-+]?\d\d?)?)"


def read(path: Path, format: str) -> Table:
    if format == "kaldi":
        hint = "; for shapes pass --format espnet, and for a start and an end --format segments"
        return Table(["id", "value"], _lines(path, r"(\S+)\s+(.+)", "a value"), "value", hint)
    if format == "fairseq":
        return Table(["id", "value"], _lines(path, r"([^\t]+)\t+(.+)", "a value", has_root=True))
    if format == "espnet":
        shapes = _lines(path, r"(\S+)\s+(?=(\d+))(\d+(?:,\d+)*)", "a shape such as 517,80")
        return Table(["id", "length", "shape"], shapes, "length")
    pattern = rf"(\S+)\s+(\S+)\s+{_TIME}\s+{_TIME}(?:\s+\S)?"  # a channel may follow
    spans = _lines(path, pattern, "a recording, a start and an end")
    # Rounded, so that 9.24 - 5.52 is the 3.72 that utt2dur would hold.
    rows = ((*span, round((float(span[3]) - float(span[2])) * 1e9) / 1e9) for span in spans)
    hint = "; if an end of -1 stands for the recording's, use utt2dur"
    return Table(["id", "recording", "start", "end", "duration"], rows, "duration", hint)


def _lines(
    path: Path, pattern: str, value: str, has_root: bool = False
) -> Iterator[tuple[str, ...]]:
    parse = re.compile(pattern, re.ASCII).fullmatch
    for at, line in enumerate(map(bytes.decode, map(bytes.strip, text.lines(path))), 1):
        if match := parse(line):
            if has_root and at == 1:
                raise ValueError("line 1 is a sample, not a root folder; try --format kaldi")
            yield match.groups()
        elif line and not has_root:
            raise ValueError(
                f"line {at} is {show(line)}, but each needs an id and {value}; "
                "complete it, delete it if it is no sample, or check --format"
            )
        has_root = has_root and not line  # it may be empty
