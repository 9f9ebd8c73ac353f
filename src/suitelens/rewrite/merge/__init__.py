"""Merge a group of sibling tests into one parametrized test."""
