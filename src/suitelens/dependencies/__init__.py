"""The dependency index: what was executed or read to produce a result, and whether any of it has changed since."""
