import shlex

import pytest

from suitelens.cli import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_documents_every_option_in_its_examples(run_cli, command):
    result = run_cli(f"{command} --help")
    options, _, examples = result.stdout.partition("\nexamples:\n")
    assert (result.exit_code, examples.split()[:2]) == (0, ["suitelens", command])
    example_options = {argument.partition("=")[0] for argument in shlex.split(examples) if argument.startswith("--")}
    assert {option for option in example_options if f"  {option} " not in options.replace("\n", " ")} == set()
