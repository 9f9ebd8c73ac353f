"""Static evaluation of Python source, without executing it. This package has no knowledge of pytest.

Each module imports only from the groups listed before its own:

- State: `values`, `evaluator`, `parsing`, `finder`.
- Object model: `purity`, `natives`, `modules`, `functions`, `classes`, `operators`.
- Import system: `side_effects`, `importer`.
- Interpreter: `frames`, `expressions`, `definitions`, `statements`, `toplevel`.
- Models of the standard library: `stdlib`, and `system`, whose `create_importer` connects all the parts.
"""
