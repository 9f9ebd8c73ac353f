"""Generators. The whole body is evaluated when the first element is requested, and its side effects are then replayed.

A value that the body mutated after its first `yield` is unknown until the consumer reaches that point. The remaining
elements are unknown if the consumer changes anything that the body read there.
"""

from collections.abc import Callable, Iterator

from suitelens.evaluate.evaluator import LOOKAHEAD_REASON, Evaluator, ProgramError
from suitelens.evaluate.natives import IteratorModel
from suitelens.evaluate.values import MISSING, Lookahead, UndecidableError, Value

type BodyEvaluator = Callable[[Lookahead], Value]
"""Returns the yielded values, each with `Evaluator.mutation_count` at that time, or an unknown value."""


class GeneratorModel(IteratorModel):
    """The result of calling a generator function. `scopes` are the dictionaries of the names that it can read."""

    def __init__(
        self, evaluator: Evaluator, name: str, evaluate_body: BodyEvaluator, scopes: list[dict[str, Value]]
    ) -> None:
        super().__init__(evaluator, self._replay_body(evaluate_body, scopes), name)
        self._lookahead = Lookahead()

    def _replay_body(self, evaluate_body: BodyEvaluator, scopes: list[dict[str, Value]]) -> Iterator[Value]:
        evaluator, lookahead = self._evaluator, self._lookahead
        yielded_values = self._run_ahead(evaluate_body)
        self.sources = (yielded_values,)
        bindings = [
            (scope, name, scope.get(name, MISSING))
            for scope_id, name in lookahead.read_names
            for scope in scopes
            if id(scope) == scope_id
        ]
        for value, mutation_count in evaluator.resolve_value(yielded_values):
            if evaluator.is_mutated_since(value, mutation_count):
                raise UndecidableError("a container that changed after it was yielded")
            self._commit_mutations(mutation_count)
            yield value
            if lookahead.is_stale or any(scope.get(name, MISSING) is not old for scope, name, old in bindings):
                raise UndecidableError("a generator whose inputs changed while it was suspended")
        self._commit_mutations(evaluator.mutation_count)

    def _run_ahead(self, evaluate_body: BodyEvaluator) -> Value:
        evaluator, lookahead = self._evaluator, self._lookahead
        outer_lookaheads = evaluator.lookaheads
        try:
            return evaluate_body(lookahead)
        except ProgramError:
            if lookahead in evaluator.lookaheads:  # The program raises it only after some elements, if at all.
                raise UndecidableError(LOOKAHEAD_REASON) from None
            raise
        finally:
            evaluator.lookaheads = outer_lookaheads
            for _, state in lookahead.mutations:
                state.pending_count += 1
            for state in lookahead.read_states:
                state.readers += (lookahead,)

    def _commit_mutations(self, mutation_count: int) -> None:
        """Make the mutations up to `mutation_count` visible."""
        mutations = self._lookahead.mutations
        while mutations and mutations[0][0] <= mutation_count:
            mutations.popleft()[1].pending_count -= 1
