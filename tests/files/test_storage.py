import errno
import os
import stat

import numpy as np
import pytest

from jgen._data import storage

resource = pytest.importorskip("resource", reason="permissions, links and size limits are those of Unix")

ARRAYS = {"a": np.arange(4096.0)}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.jgen"
    path.write_bytes(b"old")
    return path


def assert_untouched(path):
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_arrays_of_any_layout_come_back(path):
    grid = np.arange(6.0).reshape(2, 3)
    arrays = {"turned": grid.T, "strided": grid[:, ::2], "scalar": np.float32(2), "empty": np.zeros((0, 3), np.int64)}
    storage.write(path, arrays, {"version": 2, "kind": "test"})
    found, header = storage.read(path)
    assert header == {"version": 2, "kind": "test"}
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_running_out_of_room_keeps_the_old_file(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.jgen") as raised:
            storage.write(path, ARRAYS, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert_untouched(path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_failure_at_the_last_moment_keeps_the_old_file(path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        storage.write(path, ARRAYS, {})
    assert_untouched(path)


def test_header_too_large_to_read_is_not_written(path, monkeypatch):
    monkeypatch.setattr(storage, "MOST_HEADER_BYTES", 100)
    with pytest.raises(ValueError, match="holds at most 100"):
        storage.write(path, ARRAYS, {"words": ["word"] * 20})
    assert_untouched(path)


def test_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/model\.jgen"):
        storage.write(tmp_path / "absent" / "model.jgen", ARRAYS, {})


def test_permissions_are_those_that_open_would_leave(path):
    new = path.with_name("n" * 250)
    storage.write(new, ARRAYS, {})
    assert new.stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    storage.write(path, ARRAYS, {})
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_read_only_file_is_kept(path):
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(PermissionError, match=r"model\.jgen"):
        storage.write(path, ARRAYS, {})
    assert_untouched(path)


def test_link_is_followed(path):
    link = path.with_name("latest.jgen")
    link.symlink_to(path.name)
    storage.write(link, ARRAYS, {"version": 2, "kind": "test"})
    assert link.is_symlink()
    assert storage.read(path)[1] == {"version": 2, "kind": "test"}


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with storage.replacing(pipe) as file:
            file.write(b"rows")
        assert reader.read() == b"rows"
    assert pipe.is_fifo()
