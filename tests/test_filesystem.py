import os
import stat

import pytest

from suitelens.filesystem import StagedFile, is_norecurse_directory, walk_directory, write_atomically, write_output_file


def test_walk_is_sorted_and_skips_excluded_directories(project):
    for name in ("b/z", "b/y", "a/x", "w", "__pycache__/v", "build/u", "env/pyvenv.cfg", "conda/conda-meta/history"):
        project.write_file(name)
    (project.root / "loop").symlink_to(project.root)
    root = str(project.root)
    assert list(walk_directory(root, lambda directory: is_norecurse_directory(directory, ["build"]))) == [
        (root, [f"{root}/w"]),
        (f"{root}/a", [f"{root}/a/x"]),
        (f"{root}/b", [f"{root}/b/y", f"{root}/b/z"]),
    ]


def test_cancelled_write_keeps_old_file_and_removes_temporary_file(project):
    path = project.write_file("data", "old")
    with pytest.raises(KeyboardInterrupt), StagedFile(str(path)) as file:
        file.write(b"new", sync=True)
        raise KeyboardInterrupt
    assert (os.listdir(project.root), path.read_text()) == (["data"], "old")


def test_symlink_is_replaced_by_default(project):
    target, link = project.write_file("target", "old"), project.root / "link"
    link.symlink_to(target)
    write_atomically(str(link), [b"ne", memoryview(b"w")])
    assert (link.is_symlink(), link.read_text(), target.read_text()) == (False, "new", "old")


def test_output_file_keeps_symlink_and_mode(project):
    target, link = project.write_file("target", "old"), project.root / "link"
    target.chmod(0o640)
    link.symlink_to(target)
    write_output_file(str(link), "new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "new", 0o640)


def test_output_file_creates_directories_and_escapes_surrogates(project):
    write_output_file(str(project.root / "a" / "b" / "output"), "\udcff")
    assert project.read_file("a/b/output") == r"\udcff"


def test_output_file_error_names_requested_path(project):
    path = str(project.write_file("file") / "output")
    with pytest.raises(NotADirectoryError) as error:
        write_output_file(path, "new")
    assert error.value.filename == path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test_a.py", "def test_a(): pass"),
        ("__init__.py", ""),
        ("pytest.ini", "[pytest]"),
        ("run", "#!/bin/sh"),
        ("test_usage.txt", "Usage:\n\n>>> 1\n1"),
        ("shard.json", '{"version": 1, "size_targets": {}, "tests": []}'),
        ("known.json", '{"version": 1, "findings": []}'),
    ],
)
def test_output_file_does_not_replace_protected_file(project, name, content):
    path, link = project.write_file(name, content), project.root / "link.txt"
    link.symlink_to(path)
    for output_path in (path, link):
        with pytest.raises(FileExistsError, match="so it is not overwritten"):
            write_output_file(str(output_path), "new")
    assert path.read_text() == content
