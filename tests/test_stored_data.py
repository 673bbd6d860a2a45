"""What users stored with an earlier release opens whole, and new pickles name only stable paths."""

import functools
import inspect
import io
import pickle
import pickletools
import re
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest

import fastmc
from tests.stored_objects import make_objects, summarize
from tests.support.process import run

FIXTURES = Path(__file__).parent / "fixtures/version_1"
STORED = pickle.loads((FIXTURES / "objects.pickle").read_bytes())
PUBLIC_MODULES = {"fastmc", "fastmc.dask", "fastmc.random", "fastmc.random.mtrand"}


def assert_same_summary(value, expected):
    for actual, item in zip(summarize(value), expected, strict=True):
        if isinstance(item, str):
            assert actual == item
        else:
            np.testing.assert_allclose(actual, item, rtol=1e-12)


@pytest.mark.parametrize("name", STORED["pickles"])
def test_an_object_stored_in_format_version_1_opens_whole(name):
    loaded = pickle.loads(STORED["pickles"][name])
    stored_again = pickle.dumps(loaded)
    assert_same_summary(loaded, STORED["summaries"][name])
    assert_same_summary(pickle.loads(stored_again), STORED["summaries"][name])


def test_code_cached_with_another_release_is_a_cache_miss():
    with pytest.raises(OSError, match="another version"):
        pickle.loads(STORED["cache_token"])


def test_a_users_cached_functions_are_compiled_again(tmp_path):
    shutil.copy(FIXTURES / "cached_functions.py", tmp_path)
    (tmp_path / "__pycache__").mkdir()
    index_files = [shutil.copy(path, tmp_path / "__pycache__") for path in FIXTURES.glob("*.nbi")]
    contents = [Path(path).read_bytes() for path in index_files]
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import fastmc, cached_functions
        rng, expected = fastmc.random.default_rng(1), fastmc.random.default_rng(1)
        table = fastmc.from_weights([1, 2])
        assert cached_functions.draw_normal(rng) == expected.normal()
        assert cached_functions.draw_from(table, rng) == table.sample(rng=expected)
    """
    run(code, NUMBA_CACHE_DIR="")
    assert len(index_files) == 2
    assert all(
        Path(path).read_bytes() != old for path, old in zip(index_files, contents, strict=True)
    )


def list_globals(data):
    """Return the (module, name) of each global in a pickle, and in the pickles nested in it."""
    found = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.append((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    for _, argument, _ in pickletools.genops(data):
        if isinstance(argument, bytes) and argument[:1] == b"\x80" and argument[-1:] == b".":
            found += list_globals(argument)
    return found


def list_private_paths(value):
    return [
        (module, name)
        for module, name in list_globals(pickle.dumps(value))
        if module.partition(".")[0] == "fastmc"
        and not (module in PUBLIC_MODULES and re.fullmatch(r"(\w+\.)?([^_]\w*|_\w+_v\d+)", name))
    ]


def test_new_pickles_name_only_public_paths_and_versioned_functions():
    objects = make_objects()
    objects["numba types"] = [numba.typeof(objects[name]) for name in ("generator", "from_weights")]
    for module in (fastmc, fastmc.random, fastmc.dask):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isclass(member):
                methods = inspect.getmembers(member, inspect.isfunction)
                objects[name] = [member, *(method for key, method in methods if key[0] != "_")]
            elif callable(member):
                objects[name] = functools.partial(member)
    private_paths = {name: list_private_paths(value) for name, value in objects.items()}
    assert {name: paths for name, paths in private_paths.items() if paths} == {}


def test_a_private_path_in_a_nested_pickle_is_detected():
    assert list_private_paths(pickle.dumps(fastmc._pickle_aliases.install_aliases)) != []
