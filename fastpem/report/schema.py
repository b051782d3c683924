"""Version 2 of the saved format: each record's fields, and how each is spelled in JSON.

Saved files must open for good. Whoever renames or adds a field here must raise the version, and
give older content that field in `migration`.
"""

import base64
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastpem.background.fit import Background, Settings
from fastpem.background.goodness_of_fit import GoodnessOfFit
from fastpem.bumps.scope import Resonance, Scope
from fastpem.counting.count import Count
from fastpem.counting.splitting import Splitting
from fastpem.counting.toys import Toys
from fastpem.events.matching.reconcile import Adjustments
from fastpem.events.samples import Origin, Sample
from fastpem.inference.agreement import Departure
from fastpem.inference.result import Outcome, SearchResult, SearchSettings
from fastpem.interpretation.injection import InjectionScan
from fastpem.interpretation.limits.hypotheses import UpperLimit
from fastpem.interpretation.limits.limit import LimitScan
from fastpem.mixture.fit import MixtureFit
from fastpem.mixture.problem import Candidate
from fastpem.model.forms import form_named
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.model.transform import NormalScores, Standardization, Transform
from fastpem.report.names import decode_name, encode_name
from fastpem.signal.record import Component, SignalFit
from fastpem.systematics.basis.cells import Surface
from fastpem.systematics.moves import Move
from fastpem.systematics.record import Correction, Difference, Nuisance, Term


class Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    record: type = object


_NAME = Codec(encode_name, decode_name)


def _record(kind: type, /, **fields: Codec) -> Codec:
    return Codec(
        lambda record: {name: c.encode(getattr(record, name)) for name, c in fields.items()},
        lambda saved: kind(**{name: c.decode(saved[name]) for name, c in fields.items()}),
        kind,
    )


def _many(item: Codec, kind: Callable[[Any], Any] = tuple) -> Codec:
    return Codec(lambda items: [*map(item.encode, items)], lambda s: kind(map(item.decode, s)))


def _optional(item: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else item.encode(value),
        lambda saved: None if saved is None else item.decode(saved),
    )


def _by_name(item: Codec, key: Codec = _NAME) -> Codec:
    """As pairs, since the order counts and a name may be a position."""
    return Codec(
        lambda named: [[key.encode(name), item.encode(value)] for name, value in named.items()],
        lambda saved: {key.decode(name): item.decode(value) for name, value in saved},
    )


def _spelled(number: float) -> float | str:
    """JSON has no NaN and no infinity."""
    return float(number) if math.isfinite(number) else str(float(number))


def _spelled_array(array: np.ndarray) -> Any:
    spelled = array.astype(object)
    spelled[~np.isfinite(array)] = array[~np.isfinite(array)].astype(str)
    return spelled.tolist()


def _packed(array: np.ndarray) -> dict[str, Any]:
    return {
        "shape": array.shape,
        "base64": base64.b64encode(array.astype("<f8").tobytes()).decode(),
    }


def _unpacked(saved: dict[str, Any]) -> np.ndarray:
    numbers = np.frombuffer(base64.b64decode(saved["base64"]), "<f8")
    return numbers.astype(float).reshape([int(length) for length in saved["shape"]])


def _runs(numbers: np.ndarray) -> list[list[int]]:
    """Rising whole numbers as [first, count]."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
    return np.column_stack([numbers[starts], np.diff(starts, append=len(numbers))]).tolist()


def _from_runs(runs: list[list[float]]) -> np.ndarray:
    pieces = [int(first) + np.arange(int(count)) for first, count in runs]
    return np.concatenate([np.empty(0, dtype=np.int64), *pieces])


def _without_events(background: Background) -> Background:
    sample = background.simulation
    bare = replace(
        sample, values=sample.values[:0], weights=sample.weights[:0], rows=sample.rows[:0]
    )
    return replace(background, simulation=bare)


_NUMBER, _COUNT, _FLAG = Codec(_spelled, float), Codec(int, int), Codec(bool, bool)
_TEXT = Codec(str, str)
_NAMES = _many(_NAME)
_ARRAY = Codec(_spelled_array, lambda saved: np.array(saved, dtype=float))
_PACKED = Codec(_packed, _unpacked)

_PENALTY = _record(Penalty, means=_NUMBER, variances=_NUMBER, eigenvalues=_NUMBER)
_PENALTY_CHOICE = Codec(
    lambda choice: _PENALTY.encode(choice) if isinstance(choice, Penalty) else choice,
    lambda saved: _PENALTY.decode(saved) if isinstance(saved, dict) else saved,
)
_MIXTURE = _record(
    Mixture, proportions=_ARRAY, means=_ARRAY, covariances=_ARRAY, variables=_optional(_NAMES)
)
_CANDIDATE = _record(
    Candidate,
    n_components=_COUNT,
    penalty=_PENALTY,
    n_selected=_COUNT,
    n_parameters=_COUNT,
    log_likelihood=_NUMBER,
    bic=_NUMBER,
    surcharge=_NUMBER,
    collapsed=_FLAG,
)
_MIXTURE_FIT = _record(
    MixtureFit,
    mixture=_MIXTURE,
    log_likelihood=_NUMBER,
    n_parameters=_COUNT,
    bic=_NUMBER,
    n_iter=_COUNT,
    converged=_FLAG,
    selected_variables=_NAMES,
    ranks=_many(_COUNT),
    candidates=_many(_CANDIDATE),
)
_SCORES = _record(NormalScores, knots=_ARRAY, below=_ARRAY, above=_ARRAY, slopes=_ARRAY)
_STANDARDIZATION = _record(Standardization, mean=_NUMBER, deviation=_NUMBER)
_MAP = Codec(
    lambda map_: (_SCORES if isinstance(map_, NormalScores) else _STANDARDIZATION).encode(map_),
    lambda saved: (_SCORES if "knots" in saved else _STANDARDIZATION).decode(saved),
)
_BACKGROUND = _record(
    Background,
    fit=_MIXTURE_FIT,
    is_coarse=_FLAG,
    transform=_record(Transform, maps=_many(_MAP)),
    settings=_record(
        Settings,
        counts=_optional(_many(_COUNT, list)),
        form=Codec(lambda form: form.name, form_named),
        transform=_TEXT,
        penalty=_PENALTY_CHOICE,
    ),
    goodness_of_fit=_record(
        GoodnessOfFit, p_value=_NUMBER, misfit=_NUMBER, variables=_NAMES, n_held_out=_COUNT
    ),
    simulation=_record(
        Sample,
        variables=_NAMES,
        by_position=_FLAG,
        origin=_record(
            Origin,
            n_events=_COUNT,
            effective_size=_NUMBER,
            weight_column=_optional(_TEXT),
            weight_sum=_optional(_NUMBER),
            identifiers=_NAMES,
        ),
        values=_PACKED,
        weights=_PACKED,
        rows=Codec(_runs, _from_runs),
    ),
)
_SIGNAL_FIT = _record(
    SignalFit,
    fraction=_NUMBER,
    proportion=_NUMBER,
    is_core=_FLAG,
    n_signal=_NUMBER,
    n_signal_interval=_many(_NUMBER),
    components=_many(
        _record(
            Component,
            n_signal=_NUMBER,
            location=_by_name(_NUMBER),
            width=_by_name(_NUMBER),
            correlation=_by_name(_NUMBER, _NAMES),
        )
    ),
    selected_variables=_NAMES,
    variable_ranking=_by_name(_NUMBER),
    candidates=_many(_CANDIDATE),
    n_iter=_COUNT,
    converged=_FLAG,
    mixture=_optional(_MIXTURE),
    reference=_optional(_MIXTURE),
    background=Codec(lambda whole: _BACKGROUND.encode(_without_events(whole)), _BACKGROUND.decode),
    adjustments=_record(
        Adjustments,
        simulated_copies=_COUNT,
        observed_copies=_COUNT,
        precision=_by_name(_TEXT),
        wild_weights=_by_name(_NUMBER),
        identifiers=_NAMES,
    ),
)
_OUTCOME = _record(
    Outcome, strength=_NUMBER, n_simulated=_NUMBER, statistic=_NUMBER, n_signal=_NUMBER
)
_CORRECTION = _record(
    Correction,
    variables=_NAMES,
    by_position=_FLAG,
    size=_NUMBER,
    moves=_many(
        _record(
            Move,
            variable=_COUNT,
            shift=_NUMBER,
            scale=_NUMBER,
            ends=_many(_NUMBER),
            targets=_many(_NUMBER),
        )
    ),
    terms=_many(_record(Term, kind=_TEXT, variables=_many(_COUNT), width=_NUMBER)),
    edges=_PACKED,
    log_weights=_record(
        Surface,
        variables=Codec(np.ndarray.tolist, lambda saved: np.array(saved, int).reshape(-1, 2)),
        tables=_PACKED,
    ),
    bounds=_many(_NUMBER),
)
_DIFFERENCES = _many(
    _record(
        Difference,
        kind=_TEXT,
        variables=_NAMES,
        size=_NUMBER,
        aspect=_optional(_TEXT),
        n_events=_optional(_NUMBER),
        location=_by_name(_NUMBER),
        width=_by_name(_NUMBER),
    )
)
_SPLITTING = _record(Splitting, runs=_by_name(_PACKED, _COUNT), least_p_value=_NUMBER)
_SEARCH_RESULT = _record(
    SearchResult,
    statistic=_NUMBER,
    seed=Codec(str, int),  # As a number it could lose digits.
    n_observed=_COUNT,
    fingerprint=_TEXT,
    local_significance=_NUMBER,
    settings=_record(
        SearchSettings,
        covariance=_TEXT,
        penalty=_PENALTY_CHOICE,
        expected_background=_optional(_many(_NUMBER)),
        variation_columns=_by_name(_many(_TEXT)),
        mismodelling=_optional(_TEXT),
        scope=_record(
            Scope,
            within=_by_name(_many(_NUMBER)),
            outside=_by_name(_many(_many(_NUMBER))),
            min_width=_by_name(_NUMBER),
            resonance=_optional(
                _record(
                    Resonance,
                    variable=_NAME,
                    least_width=_NUMBER,
                    greatest_width=_NUMBER,
                    greatest_share=_NUMBER,
                    ends=_many(_NUMBER),
                )
            ),
        ),
    ),
    nominal_outcome=_OUTCOME,
    varied_outcomes=_by_name(_OUTCOME),
    nuisances=_by_name(
        _record(Nuisance, pull=_NUMBER, error=_NUMBER, impact=_NUMBER, is_free=_FLAG)
    ),
    correction=_CORRECTION,
    departure=_record(
        Departure,
        counted=_record(
            Count,
            statistic=_NUMBER,
            toys=_record(
                Toys, statistics=_ARRAY, numbers=Codec(_runs, _from_runs), stopped_early=_FLAG
            ),
            splitting=_SPLITTING,
        ),
        corrected=_DIFFERENCES,
        strongest=_DIFFERENCES,
    ),
    signal=_SIGNAL_FIT,
    toy_numbers=Codec(_runs, _from_runs),
    toys=_ARRAY,
    stopped_early=_FLAG,
    splitting=_SPLITTING,
)
_INJECTION_SCAN = _record(
    InjectionScan,
    yields=_ARRAY,
    significances=_ARRAY,
    is_extrapolated=_many(_FLAG, lambda flags: np.array([*flags])),
    ceiling=_NUMBER,
)
_UPPER_LIMIT = _record(
    UpperLimit,
    n_signal=_NUMBER,
    expected=_NUMBER,
    expected_band=_many(_NUMBER),
    confidence=_NUMBER,
    n_predicted=_NUMBER,
    is_asymptotic=_FLAG,
    local_significance=_NUMBER,
)

KINDS = {
    "Mixture": _MIXTURE,
    "MixtureFit": _MIXTURE_FIT,
    "Background": _BACKGROUND,
    "SignalFit": _SIGNAL_FIT,
    "SearchResult": _SEARCH_RESULT,
    "InjectionScan": _INJECTION_SCAN,
    "UpperLimit": _UPPER_LIMIT,
    "LimitScan": _record(LimitScan, limits=_by_name(_UPPER_LIMIT, _NUMBER)),
}
