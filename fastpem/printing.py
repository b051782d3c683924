"""Lets records show themselves without importing the report layer, which registers the pages."""

from functools import singledispatch
from html import escape
from typing import NamedTuple


class Page(NamedTuple):
    """A title over labelled rows, all plain text."""

    title: str
    rows: list[tuple[str, str]]

    def as_text(self) -> str:
        width = max((len(label) for label, _ in self.rows), default=0)
        return "\n".join(
            [self.title, *(f"  {label:<{width}}  {text}" for label, text in self.rows)]
        )

    def as_html(self) -> str:
        # The classes keep a notebook's MathJax from reading dollar signs in names.
        cell = 'style="text-align:left;white-space:pre-wrap"'
        rows = "".join(
            f"<tr><th {cell}>{escape(label)}</th><td {cell}>{escape(text)}</td></tr>"
            for label, text in self.rows
        )
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"<table>{rows}</table></div>"
        )


@singledispatch
def page_of(record: object) -> Page:
    return Page(object.__repr__(record), [])


class Printable:
    def __repr__(self) -> str:
        return page_of(self).as_text()

    def _repr_html_(self) -> str:
        return page_of(self).as_html()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
