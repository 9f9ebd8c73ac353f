"""Rewrites of test files: merging sibling tests, and writing size markers."""
