"""The content of the results: sizes, samples, exemptions, user adapters and redaction."""

import json

import pytest


def test_incomplete_test_gets_suggestion_only_if_larger_than_marker(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import os, pytest
        from pytest import mark

        @mark.large
        def test_shrinks(): pass
        @mark.large
        def test_skipped(): pytest.skip()
        @mark.large
        @mark.xfail
        def test_xfailed(): assert False
        def test_failed(): assert False
        def test_error(missing): pass
        @mark.small
        def test_grows(): assert not os.stat("config.toml")
    """,
    )
    result = run_observed()
    assert {name: (test["outcome"], test["suggested_size"]) for name, test in result.tests.items()} == {
        "test_shrinks": ("passed", "small"),
        "test_skipped": ("skipped", None),
        "test_xfailed": ("xfailed", None),
        "test_failed": ("failed", None),
        "test_error": ("error", None),
        "test_grows": ("failed", "medium"),
    }
    assert (result.exit_code, result.document["complete"]) == (1, True)


def test_sample_is_bounded_and_includes_every_resource_type(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import os, time, tracemalloc

        def test_many_accesses():
            tracemalloc.start()
            for number in range(20_000):
                os.path.exists(f"absent-{number}")
            assert tracemalloc.get_traced_memory()[0] < 200_000
            tracemalloc.stop()
            time.sleep(0.001)
    """,
    )
    test = run_observed().tests["test_many_accesses"]
    assert test["outcome"] == "passed"
    assert [observation["resource_type"] for observation in test["observations"]] == ["filesystem"] * 5 + ["sleep"]


def test_results_contain_no_secrets(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import contextlib, os, socket, sqlite3, subprocess, pytest

        SECRET = "hunter" + "2"
        ATTEMPTS = [
            lambda: subprocess.run(["true", "--token", SECRET], env={"KEY": SECRET, **os.environ}),
            lambda: subprocess.run(f"true --token {SECRET}", shell=True),
            lambda: subprocess.run(f"KEY={SECRET} true", shell=True),
            lambda: subprocess.run(f"true https://example.invalid/{SECRET}"),
            lambda: os.system(f"true {SECRET}"),
            lambda: open(f"postgresql://user:{SECRET}@localhost/db"),
            lambda: open(f"https://localhost/file?token={SECRET}"),
            lambda: open(f"host=localhost password={SECRET}"),
            lambda: socket.getaddrinfo(f"user:{SECRET}@localhost", 80, flags=socket.AI_NUMERICHOST),
            lambda: sqlite3.connect(f"file:a.db?key={SECRET}", uri=True).close(),
            lambda: sqlite3.connect(f"mysql://user:{SECRET}/x@localhost/db"),
        ]

        @pytest.mark.parametrize("number", range(len(ATTEMPTS)))
        def test_attempt(number):
            with contextlib.suppress(Exception):
                ATTEMPTS[number]()
    """,
    )
    project.write_file("test_b.py", "raise OSError('cannot reach redis://:hunter2@localhost/0')")
    result = run_observed("--continue-on-collection-errors")
    assert all(result.resources.values())
    assert "hunter2" not in json.dumps(result.document)
    assert result.tests["test_attempt[1]"]["observations"][0]["details"] == "run true"
    assert result.document["errors"] == [{"path": "test_b.py", "message": "OSError: cannot reach redis://localhost"}]


def test_paths_and_fixtures_can_be_exempted(project, run_observed, write_settings):
    write_settings('exempt_paths = ["data", "*.toml"]', 'exempt_fixtures = ["warm_*"]')
    project.write_file(
        "test_a.py",
        """
        import os, pytest

        @pytest.fixture(autouse=True, scope="session")
        def warm_up(): os.system("true")

        def test_directory(): os.path.exists("data/deep/file")
        def test_glob(): os.stat("config.toml")
        def test_other(): os.path.exists("database")
    """,
    )
    assert run_observed().resources == {"test_directory": "", "test_glob": "", "test_other": "filesystem"}


def test_basetemp_inside_project_is_temporary(project, run_observed):
    project.write_file("test_a.py", "def test_it(tmp_path): (tmp_path / 'a').resolve().touch()")
    assert run_observed("--basetemp=scratch").resources == {"test_it": ""}


def test_user_adapters_record_calls_and_warn_if_unresolved(project, run_observed, write_settings):
    write_settings('adapters = {"store:Client.get" = "database", "zlib:crc32" = "network", "store:missing" = "sleep"}')
    project.write_file(
        "store.py",
        """
        class Client:
            async def get(self): return open("config.toml").close()
    """,
    )
    project.write_file(
        "test_a.py",
        """
        import asyncio, store
        from zlib import crc32

        def test_method(): asyncio.run(store.Client().get())
        def test_native(): assert crc32(b"") == 0
    """,
    )
    result = run_observed()
    assert result.resources == {"test_method": "database", "test_native": "network"}
    assert "adapters: store:missing is not a function" in result.stdout


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('adapters = {"store.get" = "database"}', "must look like"),
        ('adapters = {"store:get" = "disk"}', "must be one of network"),
        ("size_targets = {tiny = 1}", "'tiny' is not one of small"),
        ("size_targets = {small = 101}", "must be a percentage"),
        ("time_limit_factor = 0.5", "at least 1"),
        ('exempt_path = ["a"]', "did you mean 'exempt_paths'"),
    ],
)
def test_invalid_setting_is_usage_error_with_reason(project, write_settings, line, expected_message):
    write_settings(line)
    result = project.run_pytest("--suitelens-observe")
    assert result.exit_code == 4
    assert "pyproject.toml" in result.stderr and expected_message in result.stderr and "Traceback" not in result.stderr


def test_fail_on_targets_sets_exit_code(project, run_observed, write_settings):
    project.write_file("test_a.py", "import os\ndef test_medium(): os.stat('config.toml')")
    assert run_observed().exit_code == 0
    write_settings("fail_on_targets = true")
    result = run_observed()
    assert result.exit_code == 1
    assert "fail_on_targets: 0.0% of the tests are small" in result.stdout


def test_xdist_transfers_non_ascii_and_undecodable_paths(project, run_observed):
    project.write_file("dossier é/test_a.py", "import os\ndef test_it(): os.path.exists(b'caf\\xe9')")
    (observation,) = run_observed("-p", "xdist", "-n", "1").tests["test_it"]["observations"]
    assert (observation["details"], observation["location"]) == ("check caf\\udce9", "dossier é/test_a.py:2")


def test_observations_have_action_and_target(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import os, socket, sqlite3, time

        def test_it():
            os.path.exists("two words")
            sqlite3.connect("a.db").close()
            socket.create_server(("127.0.0.1", 0)).close()
            os.system("true")
            time.sleep(0.001)
    """,
    )
    observations = run_observed().tests["test_it"]["observations"]
    assert [(observation["action"], observation["target"]) for observation in observations] == [
        ("check", "two words"),
        ("open the SQLite database", "a.db"),
        ("listen on", "127.0.0.1"),
        ("run", "true"),
        ("sleep for", "0.001 s"),
    ]


@pytest.mark.parametrize("arguments", [(), ("-p", "zoneinfo")], ids=["imported by test", "already imported"])
def test_files_under_tzpath_are_ignored(project, run_observed, arguments):
    project.write_file("zones/Table")
    project.write_file(
        "test_a.py",
        """
        import os, zoneinfo

        def test_table(): open(os.path.join(zoneinfo.TZPATH[0], "Table")).close()
        def test_other(): os.stat("config.toml")
    """,
    )
    result = run_observed(*arguments, PYTHONTZPATH=str(project.root / "zones"))
    assert (result.exit_code, result.resources) == (0, {"test_table": "", "test_other": "filesystem"})


def test_precise_exemptions_apply_only_to_their_target_and_are_counted(project, run_observed, write_settings):
    write_settings(
        'exempt_exact_paths = ["."]',
        'exempt_metadata_paths = ["*.toml"]',
        'exempt_call_sites = ["test_a.py::run_tool", "test_a.py:3"]',
    )
    project.write_file(
        "test_a.py",
        """
        import os, time
        def run_tool(): os.system("true")
        def test_line(): time.sleep(0.001)
        def test_function(): run_tool()
        def test_exact_path(): os.listdir()
        def test_below_exact_path(): os.stat("test_a.py"); os.listdir()
        def test_metadata(): os.stat("config.toml")
        def test_content(): open("config.toml").close()
    """,
    )
    result = run_observed()
    assert {name: (test["resources"], test["exemptions"]) for name, test in result.tests.items()} == {
        "test_line": ([], ["exempt_call_sites: test_a.py:3"]),
        "test_function": ([], ["exempt_call_sites: test_a.py::run_tool"]),
        "test_exact_path": ([], ["exempt_exact_paths: ."]),
        "test_below_exact_path": (["filesystem"], []),
        "test_metadata": ([], ["exempt_metadata_paths: *.toml"]),
        "test_content": (["filesystem"], []),
    }
    assert "`exempt_exact_paths: .` removes a resource type from 1 test" in result.stdout


def test_project_installed_from_wheel_has_the_evidence_of_its_source(project, run_observed):
    for directory in "src", "environment/site-packages":
        project.write_file(f"{directory}/shop/__init__.py", "def load(): open(__path__[0] + '/prices.csv').close()")
        project.write_file(f"{directory}/shop/prices.csv")
    project.write_file("test_a.py", "import shop\ndef test_it(): shop.load()")
    editable, installed = (
        run_observed("test_a.py", PYTHONPATH=str(project.root / directory)).tests["test_it"]["observations"]
        for directory in ("src", "environment/site-packages")
    )
    assert installed == editable
    assert (installed[0]["target"], installed[0]["location"]) == ("src/shop/prices.csv", "src/shop/__init__.py:1")


def test_redacted_node_id_finds_its_test_after_the_secret_changes(project):
    project.write_file(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.parametrize("secret", [os.environ["API_TOKEN"], "redis://:hunter2@host", "redis://:hunter3@host"])
        def test_it(secret):
            if "hunter3" in secret: os.listdir()
    """,
    )
    project.run_pytest("--suitelens-output=sizes.json", API_TOKEN="hunter1")
    assert "hunter" not in project.read_file("sizes.json")
    result = project.run_pytest("--suitelens-sizes=sizes.json", "-m", "small", API_TOKEN="rotated")
    assert "2 passed, 1 deselected" in result.stdout


def test_root_in_exempt_paths_exempts_only_itself(project, run_observed, write_settings):
    write_settings('exempt_paths = ["/"]')
    project.write_file("test_a.py", "import os\ndef test_root(): os.listdir('/')\ndef test_file(): os.stat(__file__)")
    assert run_observed().resources == {"test_root": "", "test_file": "filesystem"}
