"""One module per rule. Each defines one function under `@rule`, whose docstring is the rule's documentation."""
