"""Detection of resource accesses in running code, and their attribution to tests and fixtures.

This package implements no pytest hooks. Its imports are eager: a lazy import would be resolved during a test, which
may have mocked the functions that the import needs.
"""
