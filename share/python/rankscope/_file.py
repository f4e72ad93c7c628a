"""The HDF5 file: checking what it is, and reading columns and attributes."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1

Column = NDArray[Any]


class ProfileError(Exception):
    """The file is not a profile that this version can read."""


class File:
    def __init__(self, path: str) -> None:
        self.path = path
        if not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        with self._explained():
            if not h5py.is_hdf5(path):
                raise ProfileError(f"{path} is not a rankscope profile: it is not an HDF5 file")
            self._file = h5py.File(path, "r")
        try:
            self._check_format()
            self.tables = self._find_tables()
        except ProfileError:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise
        except (OSError, KeyError, RuntimeError) as error:
            raise ProfileError(f"{self.path} is truncated or damaged: {error}") from error

    def _check_format(self) -> None:
        attributes = self.attributes("/")
        version = attributes.get("format_version")
        if attributes.get("format") != "rankscope" or not isinstance(version, int):
            raise ProfileError(f"{self.path} is an HDF5 file, but not a rankscope profile")
        if version > FORMAT_VERSION:
            raise ProfileError(f"{self.path} has format_version {version}, and this package reads "
                               f"up to {FORMAT_VERSION}: use a newer rankscope")
        # A copy that was stopped can be valid HDF5, without the tables that come last.
        needs_windows = attributes.get("windowed") == 1 and "timeline" in self._file
        if "windows/start_ns" not in self._file and (
                needs_windows or "traffic/source" not in self._file):
            raise ProfileError(f"{self.path} is incomplete: its last tables are missing; "
                               "copy it again")

    def _find_tables(self) -> dict[str, list[str]]:
        tables: dict[str, list[str]] = {}

        def visit(path: str, item: Any) -> None:
            table, _, column = path.rpartition("/")
            if table and isinstance(item, h5py.Dataset) and item.ndim == 1:
                tables.setdefault(table, []).append(column)

        with self._explained():
            self._file.visititems(visit)
        return tables

    def attributes(self, group: str) -> dict[str, Any]:
        with self._explained():
            if group not in self._file:
                return {}
            return {key: _plain(value) for key, value in self._file[group].attrs.items()}

    def length(self, table: str) -> int:
        if not self._file:
            raise ValueError(f"{self.path} is closed")
        with self._explained():
            lengths = {len(self._file[table][column]) for column in self.tables[table]}
        if len(lengths) != 1:
            raise ProfileError(f"{self.path} is damaged: the columns of /{table} differ in length")
        return lengths.pop()

    def read(self, table: str, column: str, rows: slice = slice(None)) -> Column:
        with self._explained():
            data = self._file[table][column]
            if h5py.check_string_dtype(data.dtype):
                data = data.asstr("utf-8", "replace")
            return np.asarray(data[rows])


def _plain(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)) and value.size == 1:
        value = value.item()
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
