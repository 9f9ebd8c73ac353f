import pytest

from suitelens import nodeids

NODEID = "tests/[a]/test_a.py::TestOuter::test_b[x::y[0]]"


def test_delimiters_in_path_and_parameter_id_are_preserved():
    path, local_id = nodeids.split_nodeid(NODEID)
    assert (path, local_id) == ("tests/[a]/test_a.py", "TestOuter::test_b[x::y[0]]")
    assert (nodeids.get_nodeid_path(NODEID), nodeids.get_local_id(NODEID)) == (path, local_id)
    assert nodeids.split_parameters(local_id) == ("TestOuter::test_b", "x::y[0]")
    assert nodeids.split_names(local_id) == ["TestOuter", "test_b"]
    assert nodeids.join_nodeid(path, local_id) == NODEID


def test_empty_parameter_id_differs_from_none():
    assert nodeids.split_parameters("test_a[]") == ("test_a", "")
    assert nodeids.split_parameters("test_a") == ("test_a", None)


def test_bare_path_has_no_local_id():
    assert (nodeids.has_local_id("test_a.py"), nodeids.has_local_id(NODEID)) == (False, True)


@pytest.mark.parametrize(
    ("nodeid", "expected"),
    [
        (NODEID, ("tests/[a]/test_a.py::TestOuter", "test_b[x::y[0]]")),
        ("test_a.py::test_b", ("test_a.py", "test_b")),
        ("[a]/test_a.py", ("", "[a]/test_a.py")),
    ],
)
def test_split_last_name(nodeid, expected):
    assert nodeids.split_last_name(nodeid) == expected


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("TestA", True), ("TestA::test_b", True), ("TestA::test_b[1]", True), ("Test", False), ("TestA::test", False)],
)
def test_selector_matches_whole_names(selector, expected):
    assert nodeids.is_selected_by("TestA::test_b[1]", selector) is expected
