"""Test selection: `pytest --suitelens-affected` runs only the tests that a change can reach."""
