"""Seeded random suites: static collection must decide each one and match real pytest exactly."""

import os
import tempfile
import textwrap
from pathlib import Path

from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from oracle import StaticComparison
from support import Project

MAX_EXAMPLES = int(os.environ.get("SUITELENS_EXAMPLES", "12"))
FIXTURE_NAMES = ["fa", "fb", "fc", "fd"]
SCOPES = ["function", "class", "module", "package", "session"]

literals = st.one_of(
    st.sampled_from([None, True, 0, 1, 1.0, 11, -0.0, 2j, "", "a", "a0", "1", "a-b", "é\n\\", b"\xff\x00", "x" * 101]),
    st.text(max_size=3),
    st.lists(st.integers(0, 2), max_size=2),
    st.tuples(st.integers(0, 2)),
).map(repr)
values = st.one_of(literals, st.sampled_from(["int", "len", "ValueError"]))


@st.composite
def draw_rows(draw, value_count):
    rows = []
    for _ in range(draw(st.integers(0, 3))):
        row_values = ", ".join(draw(st.lists(values, min_size=value_count, max_size=value_count)))
        extra = draw(st.sampled_from(["", "", "", "id='own'", "id='é'", "marks=pytest.mark.xfail"]))
        rows.append(f"pytest.param({row_values}, {extra})" if extra else f"({row_values})")
    ids = draw(st.sampled_from([None, None, "repr", "lambda v: None", repr(["x", None, "x"][: len(rows)])]))
    return f"[{', '.join(rows)}]", f"ids={ids}"


@st.composite
def draw_fixtures(draw, in_class=False):
    text = ""
    for name in draw(st.lists(st.sampled_from(FIXTURE_NAMES), max_size=3, unique=True)):
        options = [f"scope={draw(st.sampled_from(SCOPES))!r}", f"autouse={draw(st.integers(0, 5)) == 0}"]
        if draw(st.booleans()):
            params, ids = draw(draw_rows(1))
            options += [f"params={params}", ids]
        requests = draw(st.lists(st.sampled_from([*FIXTURE_NAMES, "request", "tmp_path"]), max_size=2, unique=True))
        text += (
            f"@pytest.fixture({', '.join(options)})\ndef {name}({', '.join(['self'] * in_class + requests)}): pass\n"
        )
    return text


@st.composite
def draw_functions(draw, in_class=False):
    text = ""
    for name in draw(st.lists(st.sampled_from(["test_a", "test_b", "test_c", "helper"]), min_size=1, max_size=3)):
        arguments = draw(st.lists(st.sampled_from([*FIXTURE_NAMES, "x", "y"]), max_size=3, unique=True))
        remaining_names = list(draw(st.permutations(arguments)))
        while remaining_names and draw(st.booleans()):
            names = [remaining_names.pop() for _ in range(draw(st.integers(1, min(2, len(remaining_names)))))]
            argvalues, ids = draw(draw_rows(len(names)))
            extra = draw(st.sampled_from(["", "", "indirect=True", f"indirect={names[:1]}", "scope='module'"]))
            text += f"@pytest.mark.parametrize({','.join(names)!r}, {argvalues}, {ids}, {extra})\n"
        if draw(st.integers(0, 4)) == 0:
            text += f"@pytest.mark.usedraw_fixtures({draw(st.sampled_from(FIXTURE_NAMES))!r})\n"
        text += f"def {name}({', '.join(['self'] * in_class + arguments)}): pass\n"
    return text


@st.composite
def draw_module(draw):
    text, classes = "import pytest, unittest\n" + draw(draw_fixtures()) + draw(draw_functions()), []
    for name in draw(st.lists(st.sampled_from(["Base", "TestOne", "TestTwo"]), max_size=3, unique=True)):
        bases = draw(st.sampled_from([[], classes[-1:], classes[-1:], ["unittest.TestCase"]]))
        extra = draw(st.sampled_from(["", "", "def setup_method(self): pass\n", "pytestmark = pytest.mark.skip\n"]))
        body = extra + draw(draw_fixtures(in_class=True)) + draw(draw_functions(in_class=True))
        text += f"class {name}({', '.join(bases)}):\n{textwrap.indent(body, '    ')}"
        classes.append(name)
    return text


conftests = draw_fixtures().map("import pytest\n".__add__)
suites = st.fixed_dictionaries(
    {
        "conftest.py": conftests,
        "test_top.py": draw_module(),
        "pkg/conftest.py": conftests,
        "pkg/test_inner.py": draw_module(),
    }
)


@settings(max_examples=MAX_EXAMPLES, phases=[Phase.generate])
@given(suites)
def test_generated_suite_matches_pytest(files):
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory, "project"))
        for name, text in (files | {"pytest.ini": "[pytest]", "pkg/__init__.py": ""}).items():
            project.write_file(name, text)
        comparison = StaticComparison(project)
    comparison.assert_decided_files_match()
    if not any("equals in other files" in reason for reason in comparison.undecided_reasons.values()):
        comparison.assert_exact()
