"""Which rows of a table lie in a time window and belong to a set of ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ._file import Column, File

# The columns that give a row's first and last instant. A duration is added to the first.
_EXTENTS = (("start_ns", "duration_ns"), ("start_ns", "end_ns"), ("send_ns", "recv_ns"),
            ("time_ns", "time_ns"), ("posted_ns", "posted_ns"))


class Selection:
    """A row is in the window [start, end) if it overlaps it or, lasting no time, lies in it."""

    def __init__(self, file: File, table: str, start_ns: float | None, end_ns: float | None,
                 ranks: int | Iterable[int] | None) -> None:
        self._file, self._table = file, table
        self._start = -math.inf if start_ns is None else start_ns
        self._end = math.inf if end_ns is None else end_ns
        if self._end < self._start:
            raise ValueError(f"end_ns ({end_ns}) is before start_ns ({start_ns})")
        columns = set(file.tables[table])
        self._extent: tuple[str, str] | None = None
        if start_ns is not None or end_ns is not None:
            self._extent = next((pair for pair in _EXTENTS if columns.issuperset(pair)), None)
            if self._extent is None:
                raise ValueError(f"/{table} has no times, so it cannot be read by window")
        self._ranks = None if ranks is None else _rank_array(ranks)
        self._rank_columns = [name for name in ("rank", "source", "dest") if name in columns]
        if ranks is not None and not self._rank_columns and table != "ranks":
            raise ValueError(f"/{table} has no ranks, so it cannot be read by rank")

    def slices(self, most_rows: int) -> Iterator[slice]:
        """Runs of rows outside which nothing is selected."""
        for first, last in self._candidates():
            for row in range(first, last, most_rows):
                yield slice(row, min(row + most_rows, last))

    def _candidates(self) -> list[tuple[int, int]]:
        length = self._file.length(self._table)
        index = self._file.tables.get("timeline_index", [])
        if not (self._table == "timeline" and self._extent and "block_end_ns" in index
                and self._file.length("timeline_index")):
            return [(0, length)]
        wanted = ((self._file.read("timeline_index", "block_end_ns") >= self._start)
                  & (self._file.read("timeline_index", "start_ns") < self._end))
        bounds = np.append(self._file.read("timeline_index", "row"), length).clip(0, length)
        edges = bounds[np.flatnonzero(np.diff(wanted, prepend=False, append=False))]
        return [(int(first), int(last)) for first, last in edges.reshape(-1, 2)]

    def mask(self, rows: slice, column: Callable[[str], Column]) -> NDArray[np.bool_]:
        keep = np.ones(rows.stop - rows.start, np.bool_)
        if self._extent:
            first, last = map(column, self._extent)
            if self._extent[1] == "duration_ns":
                last = first + last
            keep &= (first < self._end) & ((last > self._start) | (first >= self._start))
        if self._ranks is not None:
            owners = [column(name) for name in self._rank_columns]
            owners = owners or [np.arange(rows.start, rows.stop)]
            keep &= np.any([np.isin(owner, self._ranks) for owner in owners], axis=0)
        return keep


def _rank_array(ranks: int | Iterable[int]) -> Column:
    if isinstance(ranks, str):
        raise TypeError("ranks takes numbers, such as [0, 4] or range(8), not text")
    return np.fromiter(ranks if isinstance(ranks, Iterable) else [ranks], np.int64)
