"""Where the table of numbers lies in a text file, judged from its first lines.

The sniffers of DuckDB, pandas, Astropy and CleverCSV each misread ordinary tables in silence.
They cannot rely on what is known here: events are numbers, and names are not.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fastpem.events.columns import Variable

MISSING = ("", "na", "n/a", "#n/a", "null", "none")
COMMENT = r"#(?!N/A)"

# Numbers whose marks of thousands cannot be decimal marks, by the decimal mark.
GROUPED = {
    ".": r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})",
    ",": r"[-+]?\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,})",
}

_SEPARATORS = "\t;|, "  # A space stands for any run of spaces and tabs.
_FIRST_ROWS = 40
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # The mark may be one of thousands.

is_number = re.compile(
    r"(?i)[-+−]?((\d+(\.\d*|,\d+)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)|true|false|"
    + "|".join(GROUPED.values())
).fullmatch
_is_comment = re.compile(rf"\s*{COMMENT}").match


class Layout(NamedTuple):
    separator: str
    width: int
    names: list[Variable]  # Of the first columns. A separator that ends each line adds another.
    n_lines_above: int  # All lines before the events.
    numeric: list[int]  # The columns that begin with numbers.
    decimal_marks: str  # Those that are possible.


class _Row(NamedTuple):
    line: int  # Counting from 1.
    cells: list[str]
    numbers: list[int]  # The cells that are numbers.

    def __str__(self) -> str:
        return f"line {self.line}, {self.cells!r:.80},"


def find_layout(file: Iterable[str]) -> Layout:
    lines, comments, n_rows = [], {}, 0
    for number, line in enumerate(file, 1):
        if _is_comment(line):
            comments[number], line = line.strip().lstrip("#"), ""
        lines.append(line)
        n_rows += bool(line.strip(_SEPARATORS + "\n"))
        if n_rows == _FIRST_ROWS:
            break
    if comments and not n_rows:  # Names without events, as numpy.savetxt writes them.
        lines[max(comments) - 1] = comments[max(comments)]
    text = "".join(lines)
    blanks = "\t " if " " in text or "\t" in text else ""
    marks = [mark for mark in _SEPARATORS if mark in blanks or mark in text] or ["\t"]
    splits = {mark: _rows(lines, mark) for mark in marks}
    separator = max(splits, key=lambda mark: _merit(splits[mark], mark))
    if not (rows := splits[separator]):
        raise ValueError("it is empty")

    width = _width(rows)
    full = [row for row in rows if len(row.cells) == width]
    counts = Counter(place for row in full for place in row.numbers)
    last = full[-1].numbers
    numeric = [place for place, n in counts.items() if 2 * n > len(full) or place in last]
    n_named = width - (width > 1 and not any(row.cells[-1] for row in full[1:] or full))
    top = next((row for row in full if row.numbers), full[0])
    above = [text for line, text in comments.items() if line < top.line]
    names = _commented_names(above, separator, n_named)
    header = _header(rows, width, numeric, may_be_pandas=not names and separator != " ")
    events = [row for row in full if not header or row.line > header.line]
    if header and (len(header.cells) == width or len(_unpadded(header.cells)) == n_named):
        names = list(header.cells[:width])
    elif header and len(header.cells) > 1 and not names:
        raise ValueError(
            f"{header} does not name the {width} cells of line {events[0].line}. Give each column "
            "a name, or begin a title with '# '"
        )
    if not names and separator == ",":
        _refuse_split_numbers(events, is_named=bool(header or _commented_names(above, " ", 1)))
    names = names or list(range(n_named))
    start = header.line if header else rows[0].line - 1
    return Layout(separator, width, names, start, numeric, _decimal_marks(events, separator))


def split(line: str, separator: str) -> list[str]:
    return next((row.cells for row in _rows([line], separator)), [])


def _rows(lines: list[str], separator: str) -> list[_Row]:
    """Those that are not empty."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    for found in reader:
        if any(cells := [cell.strip() for cell in found]):
            numbers = [place for place, cell in enumerate(cells) if is_number(cell)]
            rows.append(_Row(reader.line_num, cells, numbers))
    return rows


def _width(rows: list[_Row]) -> int:
    """The usual one of the rows with numbers. In a tie the later wins, since titles come first."""
    widths = [len(row.cells) for row in reversed(rows) if row.numbers]
    return Counter(widths).most_common(1)[0][0] if widths else len(rows[0].cells)


def _merit(rows: list[_Row], separator: str) -> tuple[int, ...]:
    """A separator should split the names and the events alike, and lay numbers bare."""
    width = _width(rows) if rows else 0
    full = [row for row in rows if len(row.cells) == width]
    # Characters are counted, since a decimal comma would also split a number in two.
    covered = sum(len(row.cells[place]) + 1 for row in full for place in row.numbers)
    fits = width > 1 and covered > 0 and not full[0].numbers
    is_firm = covered > 0 and separator != " "  # Labels may have spaces in them.
    return fits, fits and is_firm, covered, is_firm, width


def _header(rows: list[_Row], width: int, numeric: list[int], may_be_pandas: bool) -> _Row | None:
    """The last line of text above the first sure event."""

    def is_event(row: _Row) -> bool:
        return len(row.cells) == width and all(
            place in row.numbers or row.cells[place].lower() in MISSING for place in numeric
        )

    def is_names(row: _Row) -> bool:
        """Under a full line of names, a row such as `0,oops` is a faulty event."""
        return _is_text(row) and len(row.cells) >= width - 1 and 2 * row.cells.count("") < width

    first = next((i for i, row in enumerate(rows) if is_event(row)), len(rows)) if numeric else 1
    texts = [row for row in rows[:first] if _is_text(row) or _is_counting(row)]
    if not texts and first:
        raise ValueError(
            f"{rows[0]} is neither a line of names nor an event like those below. Give each column "
            "a name that is no number, or begin a title with '# '"
        )
    if not texts:
        return _unnamed_header(rows, may_be_pandas)
    header = max(texts, key=lambda row: (len(row.cells) > 1, is_names(row), row.line))
    for row in rows[: rows.index(header)]:
        is_full = len(row.cells) == width and row.cells.count("") <= header.cells.count("")
        is_rival = is_full and _is_text(row) and row.line == header.line - 1
        if is_rival or len(row.numbers) == len(row.cells):
            raise ValueError(
                f"either {row} or {header} may begin the table. Keep one line of names, and begin "
                "a title or a line of units with '# '"
            )
    return header


def _is_text(row: _Row) -> bool:
    """A column may be named `true`."""
    return all(row.cells[place].isalpha() for place in row.numbers)


def _is_counting(row: _Row) -> bool:
    """Whether its numbers are the 0, 1, 2 ... that pandas gives to columns without names."""
    return [row.cells[place] for place in row.numbers] == [*map(str, range(len(row.numbers)))]


def _unnamed_header(rows: list[_Row], may_be_pandas: bool) -> _Row | None:
    if not (first := rows[0]).numbers or not _is_counting(first):
        return None
    width = len(first.cells)
    if may_be_pandas and width > 1 and len(first.numbers) + (first.cells[0] == "") == width:
        return first
    below = [row.cells[i] for row in rows[1:] for i in row.numbers if i in first.numbers]
    stands_out = below and not any(cell.lstrip("-").isdecimal() for cell in below)
    if may_be_pandas if width == 1 else stands_out:
        raise ValueError(
            f"{first} may be an event, or what pandas writes for a column without a name. Put "
            "names in its place, or above it if it is an event"
        )
    return None


def _refuse_split_numbers(events: list[_Row], is_named: bool) -> None:
    """One name, a `-0` or a leading zero says that two columns may be the halves of one."""
    lines = [",".join(row.cells) for row in events]
    is_odd = is_named or any(re.search(r"^-0,|,0\d", line) for line in lines)
    if is_odd and all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", line) for line in lines):
        raise ValueError(
            f"{events[0]} may be two numbers, or one with a decimal comma. Name both columns, or "
            "write a decimal point"
        )


def _unpadded(cells: list[str]) -> list[str]:
    return cells if cells[-1] else cells[:-1]


def _commented_names(comments: list[str], separator: str, width: int) -> list[Variable]:
    """The last comment with a word for each column, as numpy.savetxt writes its header."""
    for comment in reversed(comments):
        for mark in (separator.replace(" ", ","), ",", " ") if width > 1 else " ":
            cells = split(comment, mark)
            is_text = any(map(str.isalpha, comment)) and not any(map(is_number, cells))
            if is_text and len(_unpadded(cells)) == width:
                return list(cells[:width])
    return []


def _decimal_marks(events: list[_Row], separator: str) -> str:
    numbers = [row.cells[place] for row in events for place in row.numbers]
    plain = [cell for cell in numbers if cell.count(".") + cell.count(",") == 1]
    for mark in ".,":
        is_sure = any(mark in cell and not re.fullmatch(_EITHER, cell) for cell in plain)
        if is_sure or any(map(re.compile(GROUPED[mark]).fullmatch, numbers)):
            return mark
    if separator != ";":
        return "."
    # Spreadsheets write semicolons where the comma is the decimal mark.
    return next((mark for mark in ",." if mark in "".join(numbers)), ".,")
