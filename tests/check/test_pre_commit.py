"""Run the hook under pre-commit, which installs suitelens from a git repository without the project's dependencies."""

from support import create_git_repository, create_package_repository


def test_hook_runs_without_project_dependencies(project, tmp_path):
    hook_repository = create_package_repository(tmp_path / "hook")
    project.write_file("pyproject.toml", "[project]\nname = 'shop'\ndependencies = ['shop-framework']")
    project.write_file("shop/database.py", "def test_connection(url):\n    assert url")
    project.write_file("tests/conftest.py", "import pytest, shop_framework\n@pytest.fixture\ndef cart(): ...")
    project.write_file(
        "tests/test_cart.py", "def test_a(cart, mocker, framework_client):\n    assert (cart, 'is empty')"
    )
    project.write_file("pytest.ini", "[pytest]\nasyncio_mode = auto\nanyio_mode = auto")
    create_git_repository(project.root)

    def run_hook(*arguments):
        environment = {"PRE_COMMIT_HOME": str(tmp_path / "home"), "PYTEST_PLUGINS": ""}
        result = project.run_python("-m", "pre_commit", "try-repo", hook_repository, *arguments, **environment)
        assert result.exit_code == 1, result.stdout + result.stderr
        return [line for line in result.stdout_lines if "-->" in line]

    assert run_hook("--all-files") == [" --> pytest.ini:2:1", " --> tests/test_cart.py:2:5"]
    assert run_hook("--files", "pytest.ini") == [" --> pytest.ini:2:1"]
