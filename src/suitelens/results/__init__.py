"""The results file, which records the outcome, duration and size of each test. See docs/formats.md."""
