import pytest

from suitelens.config.settings import load_settings
from suitelens.errors import UsageError


def test_nearest_pyproject_is_decoded_as_utf8_with_optional_bom(project):
    project.write_file("pyproject.toml", "\ufeff[tool.suitelens]\nexempt_paths = ['größe']")
    assert load_settings(str(project.root / "tests")).sizes.exempt_paths == ("größe",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tool = 1", "[tool]: must be a table"),
        (b"tool.suitelens = 1", "[tool.suitelens]: must be a table"),
        (b"# \xff", "can't decode byte 0xff"),
        (b"tool.suitelens.ignor = []", "unknown key 'ignor'; did you mean 'ignore'?"),
        (b"tool.suitelens.ignore = 'a'", "ignore must be a list, not 'a'"),
        (b"tool.suitelens.ignore = [1]", "each entry of ignore must be a string, not 1"),
        (b"tool.suitelens.minimum_cases = true", "minimum_cases must be an integer, not True"),
        (b"tool.suitelens.minimum_cases = 10", "maximum_cases (9) is below minimum_cases (10)"),
        (b"tool.suitelens.size_targets.tiny = 1", "'tiny' is not one of small"),
        (b"tool.suitelens.time_limit_factor = nan", "time_limit_factor must be at least 1, not nan"),
    ],
)
def test_invalid_settings_error_names_file_and_cause(project, content, message):
    path = project.write_file("pyproject.toml", content)
    with pytest.raises(UsageError) as error:
        load_settings(str(project.root))
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)
