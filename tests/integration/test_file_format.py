"""The manual's page on the format, held against a fresh profile; and a stored one of version 1."""

import json
import re

import h5py
import numpy as np
import pytest

from harness import PRIVATE, RANKSCOPE, SOURCE, mpirun, profile, run
from reporting import report

VERSION_1 = SOURCE / "tests" / "fixtures" / "version1.h5"


def documented():
    """{group: {column or attribute: (type, meaning)}}"""
    sections = re.split(r"^### `(.*)`$", (SOURCE / "share/docs/file-format.md").read_text(),
                        flags=re.MULTILINE)
    return {group: {name: (kind, meaning) for name, kind, meaning in
                    re.findall(r"^\| `(\w+)` \| (.*?) \| (.*) \|$", body, re.MULTILINE)}
            for group, body in zip(sections[1::2], sections[2::2])}


def type_of(dtype):
    text = h5py.check_string_dtype(dtype)
    return "text" if text == ("utf-8", None) else dtype.name


def stored(file):
    """The same from a file. Attributes carry no meaning there."""
    groups = {path: {name: (type_of(file[path].attrs.get_id(name).dtype), None)
                     for name in file[path].attrs} for path in ("/", "/run")}

    def add(_, data):
        if isinstance(data, h5py.Dataset):
            table, _, column = data.name.rpartition("/")
            groups.setdefault(table, {})[column] = (type_of(data.dtype), data.attrs["description"])
    file.visititems(add)
    return groups


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    command = mpirun(2, PRIVATE / "examples" / "stencil", 20)
    with h5py.File(profile(tmp_path_factory.mktemp("format"), *command)[0].path) as file:
        yield file


def test_the_manual_and_a_real_file_have_the_same_columns(fresh):
    manual, real = documented(), stored(fresh)
    assert real.keys() == manual.keys()
    for group, columns in manual.items():
        expected = {name: (kind.removesuffix(", optional"),
                           None if group in ("/", "/run") else meaning)
                    for name, (kind, meaning) in columns.items()
                    if name in real[group] or not kind.endswith("optional")}
        assert real[group] == expected, group


def test_a_real_file_keeps_the_conventions(fresh):
    stock_filters = {h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_FLETCHER32}
    for table in stored(fresh).keys() - {"/", "/run"}:
        assert len({data.shape for data in fresh[table].values()}) == 1, table
        for column, data in fresh[table].items():
            creation = data.id.get_create_plist()
            assert {creation.get_filter(index)[0]
                    for index in range(creation.get_nfilters())} <= stock_filters
            assert data.ndim == 1 and (not column.endswith("_ns") or data.attrs["unit"] == "ns")
    for column in ("timeline/start_ns", "messages/send_ns", "metrics/time_ns"):
        assert len(fresh[column]) > 1 and (np.diff(fresh[column]) >= 0).all(), column


def test_nothing_of_version_1_was_renamed_retyped_or_removed(fresh):
    with h5py.File(VERSION_1) as old:
        before, now = stored(old), stored(fresh)
    for group, columns in before.items():
        for name, (kind, _) in columns.items():
            assert now[group][name][0] == kind, (group, name)


def test_a_stored_version_1_profile_opens_whole():
    result = report(VERSION_1)
    assert [result["run"][key] for key in ("name", "ranks", "nodes", "events", "tags")] == [
        "stencil", 2, 2, 660, {"purpose": "fixture"}]
    assert {phase["path"]: phase["calls"] for phase in result["phases"]} == {
        "step": 80, "step/compute": 80, "step/halo": 80, "step/residual": 8}
    assert result["messages"]["count"] == 80 and result["samples"] and result["metrics"]
    with h5py.File(VERSION_1) as file:
        for table in stored(file).keys() - {"/", "/run", "/machines"}:
            rows = run(RANKSCOPE, "export", VERSION_1, "--format", "csv", "--table", table[1:],
                       "-o", "-").stdout.splitlines()
            assert len(rows) - 1 == len(next(iter(file[table].values()))), table


def test_a_stored_version_1_profile_becomes_a_record(tmp_path):
    run(RANKSCOPE, "record", "save", VERSION_1, "--no-timeline", "--store", tmp_path)
    shown = json.loads(
        run(RANKSCOPE, "record", "show", "stencil", "--json", "--store", tmp_path).stdout)
    assert report(shown["profile"])["names"] == report(VERSION_1)["names"]
    run(RANKSCOPE, "compare", "stencil", VERSION_1, "--store", tmp_path)
