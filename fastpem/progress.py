"""The progress bar of long work."""

from collections.abc import Callable

from tqdm import tqdm

type OnPass = Callable[[int], object]  # Told of so many more passes over the events.


def unwatched(n_passes: int) -> None:
    pass


def progress_bar(progress: bool | None, label: str, unit: str, total: int | None = None) -> tqdm:
    """By default (None) the bar shows on a terminal only, and only once work has taken a second."""
    return tqdm(
        desc=label,
        unit=f" {unit}",
        total=total,
        disable=None if progress is None else not progress,
        delay=0 if progress else 1,
        leave=False,
    )
