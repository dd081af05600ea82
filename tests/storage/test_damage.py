import io
import json
import pickle
import re
import struct
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convexdml.storage import load, read_metadata, save
from tests.storage.models import X, edit_document, fitted, members, outputs, write_members

NAMES = ["lrsml", "lmnn_all_impostors", "pairs"]


@pytest.fixture
def path(tmp_path):
    save(fitted("mdml"), tmp_path / "model.cdml")
    return tmp_path / "model.cdml"


def load_or_refuse(path):
    try:
        return load(path)
    except ValueError as error:
        message = str(error)
    assert re.match(rf"{re.escape(str(path))} (is damaged|is not a|has format|holds)", message)
    return None


@pytest.mark.parametrize("name", NAMES)
def test_a_truncated_file_is_refused(name, path):
    save(fitted(name), path)
    whole = path.read_bytes()
    for size in [0, 1, 2, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=60)]:
        path.write_bytes(whole[:size])
        assert load_or_refuse(path) is None


@pytest.mark.parametrize("name", NAMES)
def test_altered_bytes_are_refused_or_change_nothing(name, path):
    save(fitted(name), path)
    whole, expected = path.read_bytes(), outputs(fitted(name))
    rng, n_refused = np.random.default_rng(0), 0
    for _ in range(200):
        altered, place = bytearray(whole), rng.integers(len(whole))
        n_removed, n_added = [(1, 1), (1, 1), (8, 8), (3, 0), (0, 3)][rng.integers(5)]
        altered[place : place + n_removed] = rng.bytes(n_added)
        path.write_bytes(altered)
        if (model := load_or_refuse(path)) is None:
            n_refused += 1
            continue
        for key, found in outputs(model).items():
            assert_array_equal(found, expected[key])
        assert model.result_.history == fitted(name).result_.history
    assert n_refused > 150


def places(node):
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_document_is_refused_or_still_transforms(name, path):
    save(fitted(name), path)
    contents, rng = members(path), np.random.default_rng(0)
    oddities = [
        None,
        -1,
        10**30,
        "x",
        [],
        {},
        "arrays/0.npy",
        {"type": "array", "data": "arrays/1.npy"},
    ]
    for _ in range(150):
        document = json.loads(contents["convexdml.json"])
        everywhere = list(places(document))
        parent, key = everywhere[rng.integers(len(everywhere))]
        if (choice := rng.integers(len(oddities) + 1)) == len(oddities):
            del parent[key]
        else:
            parent[key] = oddities[choice]
        write_members(path, contents | {"convexdml.json": json.dumps(document)})
        if (model := load_or_refuse(path)) is not None:
            assert len(model.transform(X)) == len(X)


def test_a_lost_member_is_noticed(path):
    save(fitted("lrsml"), path)
    contents = members(path)
    for name in contents:
        write_members(path, {key: data for key, data in contents.items() if key != name})
        assert load_or_refuse(path) is None, name


@pytest.mark.parametrize("read", [load, read_metadata])
def test_foreign_files_are_called_so(read, path):
    arrays = io.BytesIO()
    np.savez(arrays, X=X)
    for content, cause in [
        (b"", "empty"),
        (b"a,b\n1,2\n", "not a zip"),
        (pickle.dumps([1]), "pickle"),
        (arrays.getvalue(), "without convexdml.json"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"is not a convexdml model.*{cause}"):
            read(path)
    with pytest.raises(FileNotFoundError):
        read(path.with_name("absent"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format=2), "has format 2.*Upgrade"),
        (lambda d: d["model"].update({"class": "Later"}), "estimator 'Later'.*upgrade"),
        (lambda d: d["model"]["parameters"].update(later=1), "parameter 'later' of MDML.*upgrade"),
        (lambda d: d["model"]["parameters"].update(tol={"type": "os.getcwd"}), "type 'os.getcwd'"),
        (lambda d: d["model"]["attributes"].update(transform=1), "invalid name"),
        (lambda d: d["model"]["map"].update(width=10**12), "do not fit"),
    ],
)
def test_what_this_version_does_not_know_is_named(change, message, path):
    edit_document(path, change)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_parameter_that_came_later_takes_its_default(path):
    edit_document(path, lambda document: document["model"]["parameters"].pop("tol"))
    assert load(path).tol == type(fitted("mdml"))().tol


def test_an_array_of_objects_is_not_unpickled(path):
    array = io.BytesIO()
    np.save(array, np.array([{}], dtype=object))
    write_members(path, members(path) | {"arrays/0.npy": array.getvalue()})
    with pytest.raises(ValueError, match="plain values"):
        load(path)


def test_an_absurd_shape_is_refused(path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)}
    np.lib.format.write_array_header_1_0(header, fields)
    write_members(path, members(path) | {"arrays/0.npy": header.getvalue()})
    with pytest.raises(ValueError, match="declares a shape"):
        load(path)


def test_an_absurd_member_size_is_refused(path):
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        struct.pack_into("<I", content, archive.start_dir + 24, 2**32 - 2)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="declares more data"):
        load(path)


def test_endless_nesting_is_refused(path):
    write_members(path, {"convexdml.json": "[" * 200_000})
    assert load_or_refuse(path) is None
