"""Tables in text files. Python unpacks and decodes them, and PyArrow splits the cells."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fastpem.events.columns import Variable
from fastpem.events.formats.base import Source
from fastpem.events.formats.cells import parsed
from fastpem.events.formats.layout import COMMENT, find_layout, is_number, split
from fastpem.extras import require

# Each verifies its checksum at the end of the file.
UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_BLOCK_CHARACTERS = 2**20


class TextReader:
    def __init__(self, source: Source, packing: str, stack: ExitStack) -> None:
        self._arrow = require("pyarrow", "csv", "Reading a text file")
        self._csv = require("pyarrow.csv", "csv", "Reading a text file")
        if packing:
            stream = UNPACKERS[packing](source)
        else:
            stream = source.open("rb") if isinstance(source, Path) else source
        self._file = stack.enter_context(io.TextIOWrapper(stream, "utf-8-sig"))
        self._layout = find_layout(self._file)
        self.names: Sequence[Variable] = self._layout.names

    @property
    def bounds(self) -> Sequence[int]:
        n_rows = 0
        for block in self._blocks():  # Without quotes, each line is a row.
            n_rows += len(self._split(block, ["0"], n_rows)) if '"' in block else block.count("\n")
        return [0, n_rows]

    def read(self, names: Sequence[Variable], piece: int) -> Iterator[np.ndarray]:
        fields, tables, n_rows = [str(self.names.index(name)) for name in names], [], 0
        for block in self._blocks():
            tables.append(self._split(block, fields, n_rows))
            n_rows += len(tables[-1])
        for name, field in zip(names, fields, strict=True):
            chunks = [chunk for table in tables for chunk in table[field].chunks]
            cells = self._arrow.chunked_array(chunks, self._arrow.string())
            yield parsed(cells, name, self._layout.decimal_marks)

    def _split(self, block: str, fields: list[str], first_row: int) -> Any:
        """The cells of some columns, as text. All lines must have as many."""
        csv, data, uneven = self._csv, self._arrow.py_buffer(block.encode()), []

        def refuse(row: Any) -> str:
            uneven.append(row)
            return "error"

        names = [str(place) for place in range(self._layout.width)]
        as_text = dict.fromkeys(fields, self._arrow.string())
        try:
            return csv.read_csv(
                data,
                csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names),
                csv.ParseOptions(
                    delimiter=self._layout.separator,
                    newlines_in_values=True,
                    invalid_row_handler=refuse,
                ),
                csv.ConvertOptions(check_utf8=False, column_types=as_text, include_columns=fields),
            )
        except self._arrow.ArrowInvalid:
            if not uneven:
                raise
            raise ValueError(
                f"row {first_row + uneven[0].number - 1}, counting from 0, has more or fewer cells "
                f"than the {len(names)} of the others: {uneven[0].text!r:.80}. Mend it, or begin "
                "it with '# ' if it is no event"
            ) from None

    def _blocks(self) -> Iterator[str]:
        """The lines of events. No block is cut after an empty line, or within quotes."""
        self._file.seek(0)
        list(islice(self._file, self._layout.n_lines_above))
        while text := self._file.read(_BLOCK_CHARACTERS):
            lines = [self._uncommented(text + self._file.readline())]
            n_quotes = lines[0].count('"') if '"' in lines[0] else 0
            while n_quotes % 2 or not lines[-1][lines[-1].rfind("\n") + 1 :].strip():
                if not (line := self._file.readline()):
                    break
                lines.append(self._uncommented(line))
                n_quotes += lines[-1].count('"')
            block = "".join(lines)
            if n_quotes % 2:
                line = next(line for line in block.split("\n") if line.count('"') % 2)
                raise ValueError(f"the line {line!r:.80} has a stray quote. Remove it")
            if block := self._tidied(block):
                yield block

    def _uncommented(self, lines: str) -> str:
        """Each line comes to begin with its line end, which patterns find much faster than ^."""
        lines = "\n" + lines.removesuffix("\n")
        return re.sub(rf"\n[ \t]*({COMMENT}.*)", self._drop, lines) if "#" in lines else lines

    def _drop(self, comment: re.Match[str]) -> str:
        """A label such as #mu, or a spreadsheet's #DIV/0!, must not cost its event."""
        if re.match(r"#+[^#\s]", comment[1]):
            first, *others = split(comment[1], self._layout.separator)
            is_event = len(others) + 1 == self._layout.width and any(map(is_number, others))
            is_struck_out = 0 in self._layout.numeric and is_number(first.lstrip("#"))
            if (is_event and not is_struck_out) or re.fullmatch(r"#[A-Z/0]+[!?]", first):
                raise ValueError(
                    f"the line {comment[1]!r:.80} may be a comment or an event. Put a space after "
                    "the # of a comment, or quotes around a cell that begins with one"
                )
        return ""

    def _tidied(self, block: str) -> str:
        separator = self._layout.separator
        if self._layout.width == 1:  # An empty line is an empty cell then.
            return re.sub(r"\n[ \t]*(?=\n)", '\n""', block.rstrip())
        if separator == " ":
            block = block.replace("\t", " ")
            while "  " in block:
                block = block.replace("  ", " ")
            block = block.replace("\n ", "\n").replace(" \n", "\n").removesuffix(" ")
        elif '"' in block:
            block = block.replace(f'{separator} "', f'{separator}"')
        return re.sub(rf'\n(?:[ \t{separator}]|"")*+(?![^\n])', "", block)
