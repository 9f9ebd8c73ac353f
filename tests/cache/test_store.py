import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suitelens.cache import store
from suitelens.cache.directory import CACHE_DIRECTORY_NAME, MAX_FILES_PER_KIND, write_cache_file
from suitelens.cache.snapshot import TIMESTAMP_MARGIN_NS, InputSnapshot, read_file_clock_ns
from suitelens.cache.store import Cache
from suitelens.inputs import UNVERIFIABLE_INPUT


@pytest.fixture
def source_file(tmp_path, monkeypatch):
    """A file in a private installation of suitelens.

    Every entry depends on suitelens's source and on the installed distributions. With the real ones, saving a source
    file or installing a package during a test would invalidate the test's entries.
    """
    (package := tmp_path / "installation" / "suitelens").mkdir(parents=True)
    monkeypatch.setattr(store, "__file__", str(package / "cache" / "store.py"))
    monkeypatch.setattr(store, "list_distribution_metadata", lambda directory: [])
    (path := package / "module.py").write_text("original")
    return path


@pytest.fixture
def open_bucket(tmp_path, monkeypatch, source_file):
    """A function that opens a bucket as a new run would, after all earlier writes have ceased to be recent."""
    monkeypatch.delenv("SUITELENS_CACHE_DIR", raising=False)

    def open_after_clock_tick():
        deadline_ns = read_file_clock_ns() + 2 * TIMESTAMP_MARGIN_NS
        while read_file_clock_ns() <= deadline_ns:
            time.sleep(0.005)
        return Cache(str(tmp_path), InputSnapshot()).open_bucket("test")

    return open_after_clock_tick


def store_entry(bucket, name, *inputs):
    bucket.store_value(name, name.encode(), inputs)
    bucket.flush()


def test_change_invalidates_only_dependent_entries(open_bucket, tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
        store_entry(open_bucket(), name, ("file", str(tmp_path / name)))
    for edited_name, expected in (("a", [None, b"b", b"c"]), ("c", [None, b"b", None])):
        (tmp_path / edited_name).write_text("edited")
        store_entry(open_bucket(), "unrelated")
        assert [open_bucket().load_value(name) for name in "abc"] == expected


def test_change_to_suitelens_source_invalidates_entry_without_inputs(open_bucket, source_file):
    store_entry(open_bucket(), "a")
    assert open_bucket().load_value("a") == b"a"
    source_file.write_text("edited")
    assert open_bucket().load_value("a") is None


def test_replacing_file_with_same_content_keeps_entry(open_bucket, tmp_path):
    (path := tmp_path / "a").write_text("same")
    store_entry(open_bucket(), "a", ("file", str(path)))
    path.unlink()
    path.write_text("same")
    assert open_bucket().load_value("a") == b"a"


@pytest.mark.parametrize("edit_after_store", [False, True])
def test_file_edited_during_run_is_not_cached(open_bucket, tmp_path, edit_after_store):
    (path := tmp_path / "a").write_text("read")
    bucket = open_bucket()
    if not edit_after_store:
        path.write_text("edit")
    bucket.store_value("a", b"a", [("file", str(path))])
    path.write_text("read" if edit_after_store else "edit")
    bucket.flush()
    assert open_bucket().load_value("a") is None


@pytest.mark.skipif(not hasattr(time, "CLOCK_BOOTTIME"), reason="only Linux exposes the clock of file timestamps")
def test_edit_during_run_is_detected_when_file_timestamps_lag(tmp_path, monkeypatch):
    real_time_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_time_ns() + 60 * 10**9)
    snapshot = InputSnapshot()
    (path := tmp_path / "a").write_text("edit")
    assert not snapshot.is_unchanged_since_start(("file", str(path)), str(tmp_path))


def test_listing_changed_during_run_is_not_cached(open_bucket, tmp_path):
    (directory := tmp_path / "tests").mkdir()
    bucket = open_bucket()
    (directory / "test_new.py").touch()
    store_entry(bucket, "a", ("listing", str(directory)))
    assert open_bucket().load_value("a") is None
    assert UNVERIFIABLE_INPUT in bucket.get_used_inputs()


def test_creating_symlink_target_invalidates_listing(open_bucket, tmp_path):
    (directory := tmp_path / "tests").mkdir()
    (directory / "test_a.py").symlink_to(tmp_path / "target.py")
    store_entry(open_bucket(), "a", ("listing", str(directory)))
    assert open_bucket().load_value("a") == b"a"
    (tmp_path / "target.py").touch()
    assert open_bucket().load_value("a") is None


def test_directory_becoming_package_invalidates_module_input(open_bucket, tmp_path):
    (tmp_path / "src").mkdir()
    path = tmp_path / "src" / "app"
    for apply_change in (path.mkdir, (path / "__init__.py").touch, lambda: path.rename(f"{path}.py")):
        store_entry(open_bucket(), "a", ("module", str(path)))
        assert open_bucket().load_value("a") == b"a"
        apply_change()
        assert open_bucket().load_value("a") is None


def test_environment_variable_is_stored_only_as_hash(open_bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    store_entry(open_bucket(), "a", ("environment", "TOKEN"), ("environment", "*"))
    assert open_bucket().load_value("a") == b"a"
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / CACHE_DIRECTORY_NAME).iterdir())


@settings(max_examples=25)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=3), st.booleans())
def test_corruption_at_any_offset_is_cache_miss(open_bucket, tmp_path, fraction, inserted_bytes, truncate):
    store_entry(open_bucket(), "a")
    [path] = (tmp_path / CACHE_DIRECTORY_NAME).glob("test-*")
    data = path.read_bytes()
    offset = int(fraction * len(data))
    tail = b"" if truncate else bytes([data[offset] ^ 1]) + inserted_bytes + data[offset + 1 :]
    path.write_bytes(data[:offset] + tail)
    assert open_bucket().load_value("a") is None


def test_eviction_limits_file_count_and_keeps_unrelated_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SUITELENS_CACHE_DIR", str(tmp_path))
    (tmp_path / "test-notes.txt").write_text("unrelated")
    for index in range(3 * MAX_FILES_PER_KIND):
        write_cache_file("unused", f"test-{index}", [b"value"])
    assert len(list(tmp_path.glob("*.suitelens"))) == MAX_FILES_PER_KIND
    assert [name for name in os.listdir(tmp_path) if not name.endswith(".suitelens")] == ["test-notes.txt"]


def test_missing_path_in_cache_directory_stays_cacheable(tmp_path):
    snapshot = InputSnapshot()
    for name, expected in ((CACHE_DIRECTORY_NAME, True), ("tests", False)):
        (tmp_path / name).mkdir()
        input = "exists", str(tmp_path / name / "__init__.py")
        assert snapshot.is_unchanged_since_start(input, str(tmp_path)) == expected
