from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule


@rule("PY-TEST0114", "unused_suppression", help="remove the comment, or correct it")
def find_unused_suppressions(module: CheckedModule) -> Violations:
    """A suppression comment does not suppress any finding.

    It is malformed, names no known rule, or no longer matches a finding and would hide a new one. A comment for a rule
    that is not selected, or that cannot be evaluated in this environment, is not reported.

    Flagged:
        def test_total():
            assert total([]) == 0  # suitelens: ignore always_true_assertion -- placeholder

    Accepted:
        def test_imports():
            assert True  # suitelens: ignore always_true_assertion -- importing is the test
    """
    # Report every suppression. The runner drops the used ones, once all rules and cross-file conditions are evaluated.
    for comment in module.suppressions.comments:
        end_column = len(module.source.lines[comment.line - 1].rstrip())
        node = module.create_text_node(comment.line, comment.column, end_column)
        if not comment.aliases:
            yield RuleViolation([node], "this comment is not of the form `# suitelens: ignore RULE -- reason`")
        for alias in comment.aliases:
            yield RuleViolation([node], f"`{alias}` has no finding here to suppress", suppression=(comment, alias))
