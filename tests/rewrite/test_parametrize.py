"""The code that `suitelens parametrize` generates."""

import ast
import re
import sys
import textwrap

import pytest
from support import REPOSITORY

from suitelens.check.findings import deserialize_finding
from suitelens.project.project import Project
from suitelens.rewrite.merge.planner import preview_merges
from suitelens.rewrite.merge.proof import is_equivalent_merge


def generate_siblings(body, values=(1, 2, 3), names=("test_it_a", "test_it_b", "test_it_c"), signature="()"):
    """Return one test for each of `names`, with the corresponding value in place of each `$` in `body`."""
    tests = (
        f"def {name}{signature}:\n{textwrap.indent(body.replace('$', str(value)), '    ')}\n"
        for name, value in zip(names, values, strict=True)
    )
    return "\n\n".join(tests)


@pytest.fixture
def merge_module(project, run_suitelens):
    """A function that returns a module's text after `parametrize --write`, and asserts that no group is rejected."""

    def run_parametrize(text):
        project.write_file("test_shop.py", text)
        result = run_suitelens("parametrize", "--write", "--no-verify")
        assert (result.exit_code, "not merging" in result.stderr) == (0, False), result.stderr
        return project.read_file("test_shop.py")

    return run_parametrize


def test_dry_run_prints_diff_without_executing_code(project, run_suitelens):
    text = "open('ran', 'w')\n\n\n" + generate_siblings("assert abs(-$) == $")
    project.write_file("conftest.py", "open('ran', 'w')\n")
    project.write_file("test_shop.py", text)
    result = run_suitelens("parametrize")
    assert result.exit_code == 1
    assert result.stdout_lines[:2] == ["--- a/test_shop.py", "+++ b/test_shop.py"]
    assert "test_shop.py::test_it_a -> test_shop.py::test_it[a]\n" in result.stderr
    assert (project.read_file("test_shop.py"), (project.root / "ran").exists()) == (text, False)


def test_printed_node_ids_match_pytest_and_merge_is_idempotent(project, run_suitelens):
    project.write_file(
        "test_shop.py", generate_siblings("assert abs($)", names=("test_größe", "test_größe_süß", "test_größe_2"))
    )
    old_nodeids = project.collect_pytest_node_ids()
    result = run_suitelens("parametrize", "--write")
    assert result.exit_code == 0
    assert result.stdout_lines == [
        f"{a} -> {b}" for a, b in zip(old_nodeids, project.collect_pytest_node_ids(), strict=True)
    ]
    second_run = run_suitelens("parametrize")
    assert (second_run.exit_code, second_run.stdout, second_run.stderr) == (0, "", "Nothing to merge.\n")


def test_merge_preserves_comments_and_literal_notation(merge_module):
    assert merge_module(
        """
        from shop import order


        def test_total_single():
            quantity = 1

            # Prices are in cents.
            cart = order("tea", quantity, coupon="")
            assert cart.total == 0x64


        # The tenth is free.
        def test_total_bulk():
            quantity = 10

            # Prices are in cents.
            cart = order("tea", quantity, coupon="")
            assert cart.total == 900


        def test_total_with_coupon():
            quantity = 20

            # Prices are in cents.
            cart = order("tea", quantity, coupon="HALF")  # applied last
            assert cart.total == 1_000
        """
    ) == textwrap.dedent(
        """\
        import pytest
        from shop import order


        @pytest.mark.parametrize(
            ("quantity", "coupon", "expected"),
            [
                pytest.param(1, "", 0x64, id="single"),
                # The tenth is free.
                pytest.param(10, "", 900, id="bulk"),
                # applied last
                pytest.param(20, "HALF", 1_000, id="with_coupon"),
            ],
        )
        def test_total(quantity, coupon, expected):
            # Prices are in cents.
            cart = order("tea", quantity, coupon=coupon)
            assert cart.total == expected
        """
    )


@pytest.mark.parametrize(
    ("body", "expected_line"),
    [
        ("assert client.get('/$').status_code == 20$", "def test_it(path, expected):"),
        ("r = f($)\nassert r.code == 1$\nassert r.size == 2$", "def test_it(number, expected_code, expected_size):"),
        ("assert f($) == {'id': 1$, 'age': 2$}", "def test_it(number, expected_id, expected_age):"),
        ("assert f($) == approx($.5), 'case $'", "def test_it(number, message, expected):"),
        ("assert f(1$, 2$)", "def test_it(number_1, number_2):"),
        ("assert f($, type=1$)", "def test_it(number, type_value):"),
        ("assert f(size=$) == $", "    assert f(size=size) == size"),
        ("assert (-$) ** 2", "    assert number ** 2"),
        ("assert 'x'in'$'or f()", "    assert 'x'in expected or f()"),
        ("x = $\nx += 1\nassert x == $", "    x = x_value"),
        ("f(x)\nx = $\nassert x", "    x = x_value"),
    ],
)
def test_parameter_names_derive_from_literal_usage(merge_module, body, expected_line):
    assert expected_line in merge_module(generate_siblings(body)).splitlines()


@pytest.mark.parametrize(
    ("names", "name", "ids"),
    [
        ("test_sum1 test_sum2 test_sum3", "test_sum", "1 2 3"),
        ("testSumOne testSumTwo testSumSix", "testSum", "One Two Six"),
        ("test_sum test_sum_big test_sum_odd", "test_sum", "default big odd"),
        ("test_url_with_a test_url_with_b test_url_with_c", "test_url", "with_a with_b with_c"),
        ("test_get_a_fails test_get_b_fails test_get_c_fails", "test_get_fails", "a b c"),
        ("test_redirect_303 test_bad_redirect test_loop", "test_redirect", "redirect_303 bad_redirect loop"),
        ("test_one test_two test_six", "test_shop", "one two six"),
    ],
)
def test_merged_name_uses_common_words_of_original_names(project, merge_module, names, name, ids):
    merge_module(generate_siblings("assert abs($)", names=names.split()))
    assert project.collect_pytest_node_ids() == [f"test_shop.py::{name}[{case}]" for case in ids.split()]


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("(*, tmp_path)", "def test_it(number, *, tmp_path):"),
        ("(base=2, **rest)", "def test_it(number, base=2, **rest):"),
        ("[T: (int, str), U = int]()", "def test_it[T: (int, str), U = int](number):"),
        ("(tmp_path) -> None", "def test_it(tmp_path, number: int) -> None:"),
        ("(\n    tmp_path,\n)", "def test_it(\n    tmp_path,\n    number,\n):"),
    ],
)
def test_parameters_are_inserted_into_existing_signature(project, merge_module, signature, expected):
    assert expected in merge_module(generate_siblings("assert abs($)", signature=signature))
    assert "3 passed" in project.run_pytest().stdout


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import os", "import os\n\nimport pytest"),
        ('"""Doc."""', '"""Doc."""\n\nimport pytest'),
        ("import attr\nimport yaml", "import attr\nimport pytest\nimport yaml"),
        ("import os\n\nfrom shop import a", "import os\n\nimport pytest\n\nfrom shop import a"),
        ("import pytest as pt", "import pytest as pt"),
        ("from pytest import mark, param", "from pytest import mark, param"),
        ("lazy import attr", "import pytest\nlazy import attr"),
        ("lazy import os", "lazy import os\n\nimport pytest"),
        ("lazy import pytest", "lazy import pytest"),
        ("lazy from pytest import mark, param", "lazy from pytest import mark, param"),
        ("pytest = 1", "import pytest as pytest_\n\npytest = 1"),
    ],
)
def test_pytest_import_follows_isort_order(project, merge_module, before, after):
    project.write_file("shop.py", "a = 1\n")
    assert merge_module(f"{before}\n\n\n{generate_siblings('assert abs($)')}").startswith(f"{after}\n\n\n@")


def test_pytest_import_respects_known_third_party_setting(project, merge_module):
    project.write_file("shop.py")
    project.write_file("pyproject.toml", "tool.ruff.lint.isort.known-third-party = ['shop']\n")
    assert merge_module(f"import shop\n\n\n{generate_siblings('assert abs($)')}").startswith(
        "import pytest\nimport shop\n"
    )


def test_formatting_respects_line_length_and_quote_settings(project, merge_module):
    project.write_file("ruff.toml", "line-length = 36\nformat.quote-style = 'single'\n")
    assert "        pytest.param(\n            123456789, id='c'\n        ),\n" in merge_module(
        generate_siblings("abs($)", (1, 2, 123456789))
    )


def test_long_line_with_dict_comprehension_unpacking_is_reflowed(merge_module):
    body = "assert merge_layers({**layer for layer in load_layers($, include_defaults=True, include_overrides=True)})"
    expected = """\
        assert merge_layers(
            {
                **layer
                for layer in load_layers(
                    number, include_defaults=True, include_overrides=True
                )
            }
        )
    """
    assert merge_module(generate_siblings(body)).endswith(textwrap.indent(textwrap.dedent(expected), "    "))


def test_line_length_noqa_moves_with_its_literal(merge_module):
    text = merge_module(generate_siblings('assert len("$")  # noqa: E501', ("a" * 90, "b" * 90, "c" * 90)))
    assert f'            "{"a" * 90}",  # noqa: E501\n' in text
    assert text.endswith("    assert len(text)\n")


def test_node_id_argument_selects_one_group(project, run_suitelens):
    other_group = generate_siblings("assert hex($)", names=("test_hex_a", "test_hex_b", "test_hex_c"))
    project.write_file("test_shop.py", f"{generate_siblings('assert abs($)')}\n\n{other_group}")
    assert run_suitelens("parametrize", "--write", "--no-verify", "test_shop.py::test_it_b").exit_code == 0
    assert project.read_file("test_shop.py").endswith(f"    assert abs(number)\n\n\n{other_group}")
    missing = run_suitelens("parametrize", "test_shop.py::test_gone")
    assert (missing.exit_code, "test_shop.py::test_gone is in no group" in missing.stderr) == (2, True)


@pytest.mark.parametrize(("arguments", "exit_code"), [((), 0), (("--large",), 1), (("test_shop.py::test_it_4",), 1)])
def test_large_group_requires_flag_or_node_id(project, run_suitelens, arguments, exit_code):
    project.write_file(
        "test_shop.py", generate_siblings("assert hex($)", range(10), [f"test_it_{n}" for n in range(10)])
    )
    assert run_suitelens("parametrize", *arguments).exit_code == exit_code


def test_suppressed_group_is_not_merged(project, run_suitelens):
    comment = "def test_it_a():  # suitelens: ignore PY-TEST0003 -- clearer apart"
    project.write_file("test_shop.py", generate_siblings("assert abs($)").replace("def test_it_a():", comment))
    assert run_suitelens("parametrize").stderr == "Nothing to merge. 1 group suppressed by a comment or setting.\n"


def test_syntax_error_is_reported_and_other_files_are_merged(project, run_suitelens):
    project.write_file("test_broken.py", "def test_a(:\n")
    project.write_file("test_shop.py", generate_siblings("assert abs($)"))
    result = run_suitelens("parametrize", "--write")
    assert (result.exit_code, "test_broken.py:1: syntax error" in result.stderr) == (2, True)
    assert "parametrize" in project.read_file("test_shop.py")


@pytest.mark.parametrize(
    ("names", "rows", "function", "is_equivalent"),
    [
        ("n", "param(1), param(2)", "(n): assert f(n, 5, x)", True),
        ("n", "param(2), param(1)", "(n): assert f(n, 5, x)", False),
        ("n", "param(True), param(2)", "(n): assert f(n, 5, x)", False),
        ("n", "param(1)", "(n): assert f(n, 5, x)", False),
        ("n", "param(1), param(2)", "(n): assert f(n, 6, x)", False),
        ("n", "param(1), param(2)", "(n): assert f(n, n, x)", False),
        ("n", "param(1), param(2)", "(n=1): assert f(n, 5, x)", False),
        ("n", "param(1), param(2)", "[T](n): assert f(n, 5, x)", False),
        ("x", "param(1), param(2)", "(x): assert f(x, 5, x)", False),
    ],
)
def test_proof_accepts_only_equivalent_merge(names, rows, function, is_equivalent):
    members = ast.parse("def a(): assert f(1, 5, x)\ndef b(): assert f(2, 5, x)").body
    candidate = ast.parse(f"@mark.parametrize('{names}', [{rows}])\ndef merged{function}").body[0]
    assert is_equivalent_merge(candidate, members) is is_equivalent


def test_documented_example_matches_output(merge_module):
    page = (REPOSITORY / "docs" / "parametrize.md").read_text(encoding="utf-8")
    before, after = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert merge_module(before) == after


def test_preview_maps_finding_fingerprint_to_merged_code(project, run_suitelens):
    project.write_file("test_shop.py", generate_siblings("assert abs($)"))
    (finding,) = map(deserialize_finding, run_suitelens("check", "--output-format=json").json["findings"])
    assert preview_merges(Project.from_paths([]), [finding])[finding.fingerprint].code.endswith(
        "    assert abs(number)\n"
    )


@pytest.mark.parametrize(
    "encode_file",
    [
        pytest.param(lambda text: text.encode("utf-8-sig"), id="bom"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(lambda text: text.replace("\n", "\r").encode(), id="cr"),
        pytest.param(lambda text: text.replace("    ", "\t").encode(), id="tabs"),
        pytest.param(lambda text: text.replace("    ", "  ").encode(), id="two spaces"),
        pytest.param(lambda text: f"# coding: cp1252\n\n{text}".encode("cp1252"), id="cp1252"),
    ],
)
def test_encoding_line_endings_and_indentation_are_preserved(project, run_suitelens, merge_module, encode_file):
    text = generate_siblings("# é\nif 'é':\n    assert abs($)  # case $")
    expected_text = merge_module(text)
    path = project.write_file("test_shop.py", encode_file(text))
    assert run_suitelens("parametrize", "--write", "--no-verify").exit_code == 0
    assert path.read_bytes() == encode_file(expected_text)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(generate_siblings("assert abs($)").rstrip(), id="no final newline"),
        pytest.param(generate_siblings("assert abs($)").replace("\n\n\n", "\n\f\n"), id="form feeds"),
        pytest.param(generate_siblings("assert abs($)").replace(":\n   ", ":"), id="one-liners"),
        pytest.param("import os; X = '''\n'''\n" + generate_siblings("assert abs($) and X == chr(10)"), id="semicolon"),
        pytest.param(
            "\n# coding: latin-1\n" + generate_siblings("assert $ and 'é' == chr(233)"), id="late coding line"
        ),
    ],
)
def test_unusually_formatted_source_is_merged(project, run_suitelens, text):
    project.write_file("test_shop.py", text.encode("latin-1"))
    assert len(run_suitelens("parametrize", "--write", "--no-verify").stdout_lines) == 3
    assert "3 passed" in project.run_pytest().stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs symlinks")
def test_merge_from_subdirectory_of_symlinked_project_in_c_locale(project):
    project.write_file("pytest.ini", "[pytest]\n")
    path = project.write_file("my tests é/test_shop.py", generate_siblings("assert abs($)"))
    (path.parent / "test_link.py").symlink_to(path)
    (project.root.parent / "link").symlink_to(project.root)
    directory = project.root.parent / "link" / path.parent.name
    result = project.run_suitelens("parametrize", "--write", directory, cwd=directory, LC_ALL="C")
    assert (result.exit_code, result.stdout_lines[:1]) == (
        0,
        [f"{directory.name}/test_shop.py::test_it_a -> {directory.name}/test_shop.py::test_it[a]"],
    )
    assert "6 passed" in project.run_pytest().stdout
