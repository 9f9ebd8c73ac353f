"""Python source files: reading and parsing, syntax tree helpers, and text edits."""
