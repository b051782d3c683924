"""Lets records print themselves without importing the report layer, which registers the texts."""

from functools import singledispatch


@singledispatch
def as_text(record: object) -> str:
    return object.__repr__(record)


class Printable:
    def __repr__(self) -> str:
        return as_text(self)
