"""Which columns are the variables."""

import re
from collections.abc import Sequence

import numpy as np

from fastpem.events.columns import Variable, listed
from fastpem.events.tables import FileTable, Table

_IDENTIFIER = re.compile(
    r"(?i)(run|event|evt|entry|row|index|id|lumi(nosity)?[_ ]?(block|section)?|ls|dsid|"
    r"(mc)?[_ ]?channel[_ ]?number|unnamed: 0)[_ ]?(number|num|no|nr|id)?"
)


def identifiers(tables: Sequence[Table], names: Sequence[Variable]) -> tuple[Variable, ...]:
    """Columns such as run and event numbers, in which two samples differ by construction."""
    named = [name for name in names if isinstance(name, str) and _IDENTIFIER.fullmatch(name)]
    return tuple(name for name in named if not any((t.column(name) % 1).any() for t in tables))


def require_unweighted(data: Table, weight_column: Variable | None) -> None:
    """Prescales or other weights of the data must not be passed over in silence."""
    if weight_column not in data.names or not data.is_numeric(weight_column):
        return
    parts = (part.opened([weight_column]) for part in data.parts([weight_column]))
    cells = np.ma.concatenate([part.raw_column(weight_column) for part in parts])
    column = np.ma.masked_invalid(cells.astype(float)).compressed()  # The data's may be blank.
    if len(column) and column.min() != column.max():
        raise ValueError(
            f"Column {weight_column!r} of {data.role} holds weights from {column.min():g} to "
            f"{column.max():g}, but each observed event counts once. For prescaled triggers, "
            "search each prescale apart, or divide the simulation's weights by the prescale that "
            "each event would have. Then, or if the column means nothing, drop it from the data."
        )


def weight_column_of(simulation: Table, weights: object) -> Variable | None:
    """The column that `weights` names, or whose values they are."""
    if weights is None or isinstance(weights, str):
        return weights
    if simulation.is_bare:
        return None
    return next((name for name in simulation.names if simulation.holds(name, weights)), None)


def choose_variables(
    tables: Sequence[Table], variables: Sequence[Variable] | None, *weights: object
) -> tuple[Variable, ...]:
    """The variables asked for, or else the numeric columns that the tables share."""
    weight_columns = [given for given in weights if isinstance(given, str)]
    weight_arrays = [w for w in weights if w is not None and not isinstance(w, str)]
    if variables is not None:
        chosen = listed(variables, "variables")
        for table in tables[:1]:
            if table.is_bare and not set(chosen) <= set(table.names):
                raise ValueError(
                    f"`variables` is {list(chosen)}, but {table.role} is a bare array with the "
                    f"columns 0 to {len(table.names) - 1}. Give positions, or pass a table."
                )
        for name in weight_columns:
            if name in chosen:
                raise ValueError(f"{name!r} holds the weights. Take it out of `variables`.")
        return chosen
    if any(isinstance(table, FileTable) for table in tables):
        raise ValueError(
            "With files, `variables` must name the columns to use, so that a run or event number "
            "cannot fake a signal."
        )
    first, *others = tables
    for other in others:
        if first.is_bare != other.is_bare or (first.is_bare and first.names != other.names):
            raise ValueError(
                f"The columns of {first.role}, {list(first.names)}, cannot be matched to those of "
                f"{other.role}, {list(other.names)}. Pass two tables with named columns, or two "
                "arrays with the same columns."
            )
    # A column that is text in one table only is kept, so that reading it names the fault.
    chosen = tuple(
        name
        for name in first.names
        if name not in weight_columns
        and all(name in other.names for other in others)
        and (first.is_bare or any(table.is_numeric(name) for table in tables))
    )
    if len(chosen) > 1:
        chosen = tuple(n for n in chosen if not any(first.holds(n, w) for w in weight_arrays))
    if not chosen:
        found = "; ".join(f"{table.role} has {list(table.names)}" for table in tables)
        raise ValueError(f"Found no numeric column to use as a variable: {found}.")
    return chosen
