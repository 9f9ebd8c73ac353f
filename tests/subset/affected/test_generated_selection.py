"""Seeded programs in which each value is computed from earlier ones, through a random choice of language features."""

import os
import random

import pytest
from forked_pytest import run_pytest

MODULE_COUNT, VALUES_PER_MODULE, EDIT_COUNT = 3, 6, 4
DEFINITIONS = (  # The source that defines NAME from VALUE, and the expression that reads it.
    ("NAME = VALUE", "NAME"),
    ("def NAME():\n    return VALUE", "NAME()"),
    ("def NAME(value=VALUE):\n    return value", "NAME()"),
    ("NAME = lambda: VALUE", "NAME()"),
    ("@functools.cache\ndef NAME():\n    return VALUE", "NAME()"),
    ("class NAME:\n    field = VALUE", "NAME().field"),
    ("NAME = {}\nNAME['key'] = VALUE", "NAME['key']"),
    ("NAME = []\ndef fill_NAME():\n    NAME.append(VALUE)\nfill_NAME()", "NAME[0]"),
    ("def NAME():\n    yield VALUE", "next(NAME())"),
    ("if VALUE % 2:\n    NAME = 1\nelse:\n    NAME = 2", "NAME"),
    ("_NAME = None\ndef NAME():\n    global _NAME\n    _NAME = _NAME or VALUE\n    return _NAME", "NAME()"),
    (
        "class C_NAME:\n    @functools.cached_property\n    def field(self):\n        return VALUE\nNAME = C_NAME()",
        "NAME.field",
    ),
)


def generate_modules(rng):
    """Return the source of each module with a placeholder for each literal, and an expression for each value."""
    sources, values = [], []
    for module_index in range(MODULE_COUNT):
        imports = [rng.choice(("import m{0}", "lazy import m{0}")).format(index) for index in range(module_index)]
        parts = ["import functools", *imports]
        for _ in range(VALUES_PER_MODULE):
            operands = [f"LITERAL{len(values)}_"]
            for owner, expression in rng.sample(values, min(len(values), rng.randrange(3))):
                operands.append(expression.replace(f"m{owner}.", "") if owner == module_index else expression)
            definition, expression = rng.choice(DEFINITIONS)
            name = f"value_{len(values)}"
            parts.append(definition.replace("NAME", name).replace("VALUE", f"({' + '.join(operands)})"))
            values.append((module_index, expression.replace("NAME", f"m{module_index}.{name}")))
        sources.append("\n".join(parts) + "\n")
    return sources, [expression for _, expression in values]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", "4"))))
def test_selection_includes_every_test_whose_value_changes(project, seed):
    rng = random.Random(seed)
    sources, expressions = generate_modules(rng)
    literals = [1] * len(expressions)
    tests = [f"def test_{index}():\n    print('value', {index}, {each})\n" for index, each in enumerate(expressions)]
    rng.shuffle(tests)
    project.write_file("test_values.py", "\n".join([*(f"import m{index}" for index in range(MODULE_COUNT)), *tests]))

    def run_and_read_values(*arguments):
        result = run_pytest(project.root, *arguments, env=project.env)
        assert result.exit_code == 0, result.output
        return dict(line.split()[1:] for line in result.output.splitlines() if line.startswith("value "))

    last_values, selected_count = {}, 0
    for _ in range(1 + EDIT_COUNT):
        literals[rng.randrange(len(literals))] += 1
        for module_index, source in enumerate(sources):
            for index, literal in enumerate(literals):
                source = source.replace(f"LITERAL{index}_", str(literal))
            project.write_file(f"m{module_index}.py", source)
        last_values |= (selected_values := run_and_read_values("--suitelens-affected"))
        selected_count += len(selected_values)
        assert last_values == run_and_read_values()
    assert len(last_values) == len(tests)
    assert selected_count < (1 + EDIT_COUNT) * len(tests)
