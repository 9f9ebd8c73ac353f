"""Validating, writing and diffing a change to a file."""

import os
import shutil
import stat
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suitelens.errors import SourceError
from suitelens.rewrite.change import Change, format_unified_diff, write_changes
from suitelens.source.file import Source
from suitelens.source.text import Edit

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symlinks")


def build_change(path, *edits):
    return Change(Source.read(str(path)), edits or [Edit(4, 5, "2")])


def write_change(change):
    write_changes([change], [])


def test_change_rejects_text_with_syntax_error(project):
    with pytest.raises(SourceError, match="the new text is invalid"):
        build_change(project.write_file("a.py", "x = 1\n"), Edit(4, 5, "("))


@posix_only
def test_write_preserves_mode_and_symlink(project):
    target, link = project.write_file("real/a.py", "x = 1\n"), project.root / "link.py"
    target.chmod(0o751)
    link.symlink_to(target)
    write_change(build_change(link))
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "x = 2\n", 0o751)
    assert os.listdir(target.parent) == ["a.py"]


def test_write_does_not_overwrite_concurrent_modification(project):
    path = project.write_file("a.py", "x = 1\n")
    change, status = build_change(path), path.stat()
    path.write_text("y = 1\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SourceError, match="modified after it was read"):
        write_change(change)
    assert (path.read_text(), os.listdir(project.root)) == ("y = 1\n", ["a.py"])


@pytest.mark.parametrize("os_function", ["fsync", "chmod", "replace"])
def test_process_exit_during_write_preserves_old_file(project, os_function):
    project.write_file("a.py", "x = 1\n")
    script = f"""import os
from suitelens.rewrite.change import Change, Edit, Source, write_changes
os.{os_function} = lambda *_: os._exit(9)
write_changes([Change(Source.read("a.py"), [Edit(4, 5, "2")])], [])"""
    assert project.run_python("-c", script).exit_code == 9
    assert (project.read_file("a.py"), [path.name for path in project.root.glob("*.py")]) == ("x = 1\n", ["a.py"])


@posix_only
def test_write_error_is_reported_and_preserves_old_file(project):
    project.write_file("a.py", "x = 1\n")
    script = """import resource
from suitelens.rewrite.change import Change, Edit, Source, write_changes
resource.setrlimit(resource.RLIMIT_FSIZE, (3, 3))
write_changes([Change(Source.read("a.py"), [Edit(4, 5, "2")])], [])"""
    assert "a.py:1: cannot be written: File too large" in project.run_python("-B", "-c", script).stderr
    assert (project.read_file("a.py"), os.listdir(project.root)) == ("x = 1\n", ["a.py"])


@pytest.mark.parametrize("tool", [("git", "apply"), ("patch", "--binary", "-p1")], ids=lambda tool: tool[0])
@settings(max_examples=60)
@given(
    name=st.sampled_from(["a.py", "with space/é.py"] + (['a"b\t.py'] if sys.platform != "win32" else [])),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    operations=st.lists(st.sampled_from(["keep"] * 6 + ["delete", "insert", "change"]), min_size=1, max_size=40),
    ends_in_newline=st.booleans(),
)
def test_applying_diff_produces_new_content(project, tool, name, encoding, newline, operations, ends_in_newline):
    if not shutil.which(tool[0]):
        pytest.skip(f"{tool[0]} is not installed")
    text = f"# coding: latin-1{newline}" if encoding == "latin-1" else ""
    edits = [Edit.insert_at(len(text), f"import é{newline}")]
    for index, operation in enumerate(operations):
        start = len(text)
        text += f"é = {index % 3}" + (newline if ends_in_newline or index + 1 < len(operations) else "")
        edits_by_operation = {
            "delete": Edit(start, len(text)),
            "insert": Edit(start, start, newline),
            "change": Edit(start, start + 1, "x"),
        }
        edits += [edits_by_operation[operation]] if operation in edits_by_operation else []
    path = project.write_file(name, text.encode(encoding))
    change = build_change(path, *edits)
    diff = format_unified_diff(change, str(project.root)).encode(errors="surrogateescape")
    subprocess.run(tool, input=diff, cwd=project.root, check=True, capture_output=True)
    assert path.read_bytes() == change.data
