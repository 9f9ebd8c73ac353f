"""Merge random groups. Under real pytest they must make the same calls, and Ruff must not reformat them.

Set FUZZ_SEEDS for a longer run.
"""

import io
import os
import random
import re
import shutil
import subprocess
import textwrap
import tokenize

import pytest

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "1")))
MODULE_COUNT = 40
RUFF = shutil.which("ruff")

# In EXPRESSIONS and STATEMENTS, `$` is replaced by a literal, `@` by an expression, and `%` by the test's index.
LITERALS = [
    ["1", "0x2", "-3", "(4)", "1_000_000_000_000", "(-5)"],
    ["0.0", "-0.0", "1e3", "2."],
    [
        "'a'",
        '"é日本"',
        "r'\\d'",
        "'x' \"y\"",
        "'''two\n  lines'''",
        f"'{'long ' * 12}'",
        f"('{'p' * 50}'\n'{'q' * 40}')",
    ],
    ["b''", "b'\\xff'", "rb'\\n'"],
    ["True", "False"],
]
EXPRESSIONS = [
    "$",
    "$",
    "record(@)",
    "record(@, a_rather_long_keyword=@)",
    "record(@, @, @,)",
    "[@, @]",
    "(@,)",
    "{'some key': @, 'other': 0}",
    "record(@).chain(@).chain()",
    "record(@) or record(@)",
    "[record(@) for _ in 'ab']",
    "record(@).call(lambda value=$: record(value, @))",
    "(@ if record() else @)",
    "record(f'{record(%)!r:>9}')",
    "{**{'some key': record(@)} for _ in 'ab'}",
    "[*[record(@), @] for _ in 'ab']",
    "record(*[*(record(@), @) for _ in 'ab' if record(@)])",
]
STATEMENTS = [
    "record(@)",
    "value = $\nrecord(value)",
    "text = $\n\ntext = record(text, @)",
    "result = record(@)",
    "assert record(@) == (@)",
    "assert record(@), (@)",
    "assert record(@) and record(@) != [@]",
    "for item in [@]:\n    record(item)",
    "with record(@) as context:\n    record(@)",
    "if record(@):\n    record(@)\nelif record($):\n    pass",
    "def inner(number=@):\n    return record(number, @)\ninner()",
    "record(@); record(@)",
    "assert record(@, @), t'a template string with a field: {record}'",
    "def generic[T, *Ts = *tuple[int]](number=@):\n    return record(number)\ngeneric()",
]
CONFTEST = """
import pathlib

CALLS = []

class CallRecorder:
    def __call__(self, *args, **kwargs):
        CALLS.append(ascii((args, kwargs)))
        return self
    def __eq__(self, other): return self(other)
    def __ne__(self, other): return self(other)
    def __repr__(self): return "record"
    def __enter__(self): pass
    def __exit__(self, *_): pass
    def call(self, function): return function()
    chain = __call__

record = CallRecorder()

def pytest_runtest_logreport(report):
    CALLS.append(report.outcome)

def pytest_sessionfinish():
    pathlib.Path("calls.txt").write_text("\\n".join(CALLS))
"""


def generate_body(rng):
    text = "\n".join(rng.choices(STATEMENTS, k=rng.randint(1, 3))) + "\nrecord(%)"
    for expressions in (EXPRESSIONS, EXPRESSIONS[:7], ["$"]):
        text = re.sub("@", lambda _, expressions=expressions: rng.choice(expressions), text)
    return text


def generate_group(rng, stem, indentation):
    body = generate_body(rng).replace("\n", f"\n{indentation}    ")
    columns = [rng.choice(LITERALS) for _ in range(body.count("$"))]
    columns = [rng.choices(literals, k=3) if rng.random() < 0.5 else literals[:1] * 3 for literals in columns]
    decorator = rng.choice(["", "", f"{indentation}@pt.mark.filterwarnings('error')\n"])
    parameters = ", ".join(["self"] * bool(indentation) + rng.choice([[], ["tmp_path"], ["capsys", "limit=1"]]))
    type_parameters = rng.choice(["", "", "[T]", "[Key: str, Value = int]"])
    header = (
        f"{decorator}{indentation}def test_{stem}_ROW{type_parameters}({parameters}){rng.choice(['', ' -> None'])}:"
    )
    for row in range(3):
        values = iter(column[row] for column in columns)
        lines = [f"{indentation}    {line}" if index == 0 else line for index, line in enumerate(body.split("\n"))]
        for index in range(len(lines)):
            if rng.random() < 0.1:
                lines[index] += f"  # note {rng.random():.3f}"
        leading_comment = rng.choice(
            ["", "", f"{indentation}# about {stem} {row}\n", f"{indentation}# heading {row}\n\n"]
        )
        text = re.sub(r"\$", lambda _, values=values: next(values), "\n".join(lines).replace("%", str(row)))
        yield f"\n{leading_comment}{header.replace('ROW', str(row))}\n{text}\n"


def generate_module(rng):
    tests = (
        "".join(generate_group(rng, "plain", ""))
        + "class TestK:\n"
        + "".join(generate_group(rng, "m" * rng.choice([1, 50]), "    "))
    )
    return "from conftest import record\n" + ("import pytest as pt\n" if "@pt" in tests else "") + tests


def extract_comments(data):
    tokens = tokenize.tokenize(io.BytesIO(data).readline)
    return {token.string.rstrip() for token in tokens if token.type == tokenize.COMMENT}


def record_calls(project):
    result = project.run_pytest("-q", "--assert=plain", "-p", "no:cacheprovider")
    assert result.exit_code == 0, result.stdout
    return project.read_file("calls.txt").splitlines()


@pytest.mark.parametrize("is_formatted", [False, True], ids=["unformatted", "formatted"])
@pytest.mark.parametrize("seed", SEEDS)
def test_merge_preserves_behavior_comments_and_formatting(project, run_suitelens, seed, is_formatted):
    if is_formatted and not RUFF:
        pytest.skip("ruff is not installed")
    rng = random.Random(seed)
    line_length = rng.choice([79, 88, 120])
    project.write_file(
        "pyproject.toml", f"[tool.suitelens]\nmaximum_columns = 99\n[tool.ruff]\nline-length = {line_length}\n"
    )
    project.write_file("conftest.py", textwrap.dedent(CONFTEST))
    texts = (generate_module(rng).replace("\n", rng.choice(["\n", "\r\n"])) for _ in range(MODULE_COUNT))
    paths = [project.write_file(f"test_{number}.py", text.encode()) for number, text in enumerate(texts)]
    if is_formatted:
        for _ in range(2):
            subprocess.run([RUFF, "format", "--quiet", "--no-cache", *paths], check=True)
    old_contents, old_calls = [path.read_bytes() for path in paths], record_calls(project)

    result = run_suitelens("parametrize", "--write", "--no-verify")

    assert (result.exit_code, len(result.stdout_lines)) == (0, MODULE_COUNT * 6), result.stderr
    assert record_calls(project) == old_calls
    for path, data in zip(paths, old_contents, strict=True):
        assert extract_comments(path.read_bytes()) == extract_comments(data), path
        assert set(re.findall(rb"\r?\n", path.read_bytes())) == set(re.findall(rb"\r?\n", data))
    if is_formatted:
        assert (
            subprocess.run([RUFF, "format", "--diff", "--no-cache", *paths], capture_output=True).stdout.decode() == ""
        )
