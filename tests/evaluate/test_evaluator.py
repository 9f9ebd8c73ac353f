"""The step budget of the evaluator."""

import pytest

from suitelens.evaluate.evaluator import STEPS_PER_DEFERRED_VALUE, STEPS_PER_FILE, BudgetExhaustedError, Evaluator


def get_limits(evaluator):
    return evaluator.remaining_steps, evaluator.steps_per_call, evaluator.is_best_effort


def test_budget_is_restored_after_it_is_exhausted():
    evaluator = Evaluator()
    effort_limit = evaluator.limit_effort(steps_per_call=5, is_best_effort=True)
    with pytest.raises(BudgetExhaustedError), evaluator.use_budget(10), effort_limit:
        assert get_limits(evaluator) == (10, 5, True)
        evaluator.consume_steps(11)
    assert get_limits(evaluator) == (STEPS_PER_FILE, STEPS_PER_DEFERRED_VALUE, False)


def test_budget_without_steps_consumes_the_enclosing_budget():
    evaluator = Evaluator()
    with evaluator.use_budget(10), evaluator.limit_effort(is_best_effort=True):
        with evaluator.limit_effort(steps_per_call=5, is_best_effort=True):
            evaluator.consume_steps(3)
            assert get_limits(evaluator) == (7, 5, True)
        assert get_limits(evaluator) == (7, STEPS_PER_DEFERRED_VALUE, True)
