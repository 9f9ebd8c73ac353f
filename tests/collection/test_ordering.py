import random

import pytest

VALUES = ["1", "2", "True", "1.0", "'a'", "(1, 'a')", "(True, 'a')", "[1]", "None", "int", "Colour.RED", "INSTANCE"]
SCOPES = ["session", "package", "module", "class", "function"]
HELPER = "import enum\nColour = enum.Enum('Colour', 'RED')\nTHING = object()\n"
UNDECIDED_TEST = "import glob\n@pytest.mark.parametrize('name', glob.glob('*.ini'))\ndef test_found(name): ...\n"


def generate_module(rng):
    def generate_test(name, leading_parameters=()):
        fixtures = rng.sample(SCOPES, rng.randrange(3))
        indirect_scope = rng.choice(fixtures) if fixtures and rng.random() < 0.4 else None
        values = ", ".join(rng.sample(VALUES, 2))
        mark = [f"@pytest.mark.parametrize('by_{indirect_scope}', [{values}], indirect=True)"] if indirect_scope else []
        return [
            *mark,
            f"def test_{name}({', '.join([*leading_parameters, *(f'by_{scope}' for scope in fixtures)])}): ...",
        ]

    methods = [f"    {line}" for name in "cd" for line in generate_test(name, ["self"])]
    lines = [
        "import pytest",
        "from values import *",
        *generate_test("a"),
        "class TestK:",
        *methods,
        *generate_test("b"),
    ]
    return "\n".join([*lines, UNDECIDED_TEST if rng.random() < 0.5 else ""])


@pytest.mark.parametrize("seed", range(6))
def test_higher_scoped_parameters_reorder_items_as_in_pytest(project, collect_and_compare, seed):
    rng = random.Random(seed)
    project.write_file("pytest.ini", "[pytest]")
    project.write_file("values.py", HELPER)
    fixtures = [
        f"@pytest.fixture(scope={scope!r}, params=[{', '.join(rng.sample(VALUES, 2))}])\ndef by_{scope}(): ..."
        for scope in SCOPES
    ]
    project.write_file("conftest.py", "\n".join(["import pytest", "from values import *", *fixtures]))
    project.write_file("inner/__init__.py")
    paths = ["inner/test_a.py", "inner/test_b.py", "test_c.py", "test_d.py"]
    for path in paths:
        project.write_file(path, generate_module(rng))
    collect_and_compare()
    project.write_file(rng.choice(paths), generate_module(rng))
    collect_and_compare()


def test_file_is_undecided_if_undecided_file_may_change_its_order(project):
    project.write_file(
        "conftest.py", "import pytest\n@pytest.fixture(scope='session', params='ab')\ndef server(): ...\n"
    )
    project.write_file("test_a.py", f"import pytest\n{UNDECIDED_TEST}")
    project.write_file("test_b.py", "def test_get(server): ...")
    project.write_file("test_c.py", "def test_plain(): ...")
    undecided = project.run_suitelens("collect", "--static", "--output-format=json").json["undecided"]
    assert [entry["path"] for entry in undecided] == ["test_a.py", "test_b.py"]
