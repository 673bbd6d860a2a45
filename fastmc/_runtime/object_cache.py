"""A bounded disk cache of object code, which never returns stale or corrupt code.

Each entry is one file, which is replaced atomically and starts with a checksum of its key, its
contents and the package's whole source. The entries that were used least recently are evicted.
"""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import uuid
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core import caching

from fastmc._runtime.interpreter import HAS_GIL

_CHECKSUM_BYTES = hashlib.sha256().digest_size

# The first hexadecimal digit of a key's hash selects one of 16 shards. A store scans only that one.
_MAX_SHARD_BYTES = 16 * 2**20
_MIN_ENTRY_BYTES = 32 * 2**10  # a smaller file counts as this size, which bounds the file count

_DIRECTORY_MODE, _FILE_MODE = 0o775, 0o664  # not world-writable under any umask


@functools.cache
def source_digest() -> bytes:
    """Return a hash of the package's source and of the versions of Python and the libraries."""
    versions = sys.version, HAS_GIL, numba.__version__, llvmlite.__version__, np.__version__
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _list_candidate_directories() -> list[Path]:
    """Return the directories that Numba tries for a function of this file, in its order."""
    locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if numba.config.CACHE_DIR:
        locators.insert(0, caching.UserProvidedCacheLocator)
    return [Path(locator(load_entry, __file__).get_cache_path()) for locator in locators]


def _is_protected(path: Path) -> bool:
    """Return whether no part of `path` can be replaced by an arbitrary user."""
    if sys.platform == "win32":  # which has access control lists, not these mode bits
        return True
    path = path.resolve()
    is_own_directory = False  # of the previous part
    for status in map(os.stat, (path, *path.parents)):
        # A sticky directory, such as /tmp, lets only the owner of a subdirectory replace it.
        is_sticky = status.st_mode & stat.S_ISVTX
        if status.st_mode & stat.S_IWOTH and not (is_sticky and is_own_directory):
            return False
        is_own_directory = stat.S_ISDIR(status.st_mode) and status.st_uid in (0, os.geteuid())
    return True


def _create_directory(path: Path) -> None:
    if not path.is_dir():
        _create_directory(path.parent)
        path.mkdir(_DIRECTORY_MODE, exist_ok=True)


def _prepare_for_writing(directory: Path) -> bool:
    """Create `directory`, and return whether entries can be both stored in it and trusted."""
    try:
        _create_directory(directory)
        return os.access(directory, os.W_OK) and _is_protected(directory)
    except OSError:
        return False


@functools.cache
def find_directories() -> tuple[list[Path], Path | None]:
    """Return the directories to read, and the one to write: the first usable one of Numba's.

    The earlier ones are read too, because another user may have filled them.
    """
    directories = [path / "objects" for path in _list_candidate_directories()]
    for index, directory in enumerate(directories):
        if _prepare_for_writing(directory):
            return directories[: index + 1], directory
    return directories, None


def _get_relative_path(key: str) -> Path:
    name = hashlib.sha256(f"{sys.implementation.cache_tag} {key}".encode()).hexdigest()
    return Path(name[0], name[1:32])


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(source_digest() + key.encode() + payload).digest()


def load_entry(key: str) -> bytes | None:
    """Return the payload that this version of the source stored under `key`, or None."""
    for directory in find_directories()[0]:
        path = directory / _get_relative_path(key)
        try:
            stored = path.read_bytes() if _is_protected(path) else b""
        except OSError:
            continue
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _compute_checksum(key, payload):
            with contextlib.suppress(OSError):
                os.utime(path)
            return payload
    return None


def store_entry(key: str, payload: bytes) -> None:
    """Store `payload` under `key`. If that fails, the next process recompiles."""
    if (directory := find_directories()[1]) is None:
        return
    path = directory / _get_relative_path(key)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        _create_directory(path.parent)
        try:
            temporary_path.touch(_FILE_MODE, exist_ok=False)
            temporary_path.write_bytes(_compute_checksum(key, payload) + payload)
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
        _evict_entries(path.parent)


def _evict_entries(shard: Path) -> None:
    entries = []
    for entry in list(os.scandir(shard)):
        with contextlib.suppress(FileNotFoundError):  # another process evicted or renamed it
            status = entry.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, _MIN_ENTRY_BYTES), entry.path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > _MAX_SHARD_BYTES:
            Path(path).unlink(missing_ok=True)
