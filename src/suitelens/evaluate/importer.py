"""The import system: resolves module names, and decides when and how the source of a module is evaluated."""

import ast
import functools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from suitelens.errors import SourceError
from suitelens.evaluate.evaluator import EvaluationTrace, Evaluator, ProgramError
from suitelens.evaluate.finder import STDLIB_LOCATION, ModuleFinder, ModuleLocation
from suitelens.evaluate.modules import GuardedVariable, ImportReference, ModuleModel, SourceModule, StdlibModule
from suitelens.evaluate.natives import ObjectModel
from suitelens.evaluate.parsing import PartialTree, find_compiler_warnings, has_valid_bytecode, parse_without_bodies
from suitelens.evaluate.side_effects import SideEffectSearch
from suitelens.evaluate.values import MISSING, LazyValue, UndecidableError, UnknownValue, Value
from suitelens.source.file import Source

MAX_REEXPORT_DEPTH = 50
DEFINITION_NAME_PATTERN = re.compile(r"\n(?:class|def|async def) (\w+)")


class EvaluationPolicy(NamedTuple):
    """The predicates through which the caller tells the evaluator what is relevant to it."""

    is_eagerly_evaluated: Callable[[str, str], bool]
    """Given the path and text of a file: whether it may define or modify what the caller is looking for."""
    may_modify_caller: Callable[[str], bool]
    """Given the dotted name of a library function: whether it may modify the module that calls it."""
    is_exit: Callable[[Value], bool]
    """Given an exception: whether it is a normal way for a module to end."""


class Importer:
    """Creates and caches modules. `evaluate_top_level` is the interpreter that fills a module's namespace."""

    def __init__(
        self,
        evaluator: Evaluator,
        finder: ModuleFinder,
        policy: EvaluationPolicy,
        evaluate_top_level: Callable[[Importer, SourceModule], None],
    ) -> None:
        self.evaluator = evaluator
        self.finder = finder
        self.policy = policy
        self.models: dict[str, Value] = {}
        """The models that replace attributes of libraries, by dotted name."""
        self.modeled_prefixes: set[str] = set()
        """The keys of `models`, and all their dotted prefixes."""
        self.loading_modules: dict[str, ModuleModel] = {}
        self.checks_imported_syntax = True
        """Whether to look for syntax errors in the function bodies of imported project modules, which is slow."""
        self._evaluate_top_level = evaluate_top_level
        self._side_effects = SideEffectSearch(finder, policy.is_eagerly_evaluated)
        self._modules: dict[tuple[str, ModuleLocation], ModuleModel] = {}

    def add_models(self, models: dict[str, Value]) -> None:
        self.models |= models
        self.modeled_prefixes |= {name.rsplit(".", depth)[0] for name in models for depth in range(name.count(".") + 1)}

    def find_module(self, module_name: str) -> ModuleModel:
        """Load the project packages above `module_name`, and return the module without loading it."""
        if any(module_name.startswith(f"{name}.") for name in self.loading_modules):
            return self._find_module_uncached(module_name)  # The trace of a parent package is still incomplete.
        key = "module", module_name, self.finder.generation
        return self.evaluator.run_cached(key, lambda: self._find_module_uncached(module_name))

    def _find_module_uncached(self, module_name: str) -> ModuleModel:
        top_level_name, *submodule_names = module_name.split(".")
        location = self.finder.find_top_level(top_level_name)
        module = location and self.get_module(top_level_name, location)
        for name in submodule_names:
            if module is None:
                break
            if module.in_project:
                module.ensure_loaded()
            parent, module = module, self.find_submodule(module, name)
            if module is None and not (parent.search_locations or isinstance(parent, StdlibModule)):
                raise UndecidableError(f"whether {parent.name} provides the module {module_name}")
        if module is None:
            raise ProgramError(ModuleNotFoundError(f"no module named {module_name}"))
        return module

    def find_submodule(self, package: ModuleModel, name: str) -> ModuleModel | None:
        module_name = f"{package.name}.{name}"
        if not isinstance(package, StdlibModule):
            if not (name.isidentifier() or name[:1].isdigit()):
                return None
            location = self.finder.find_in_directories(package.search_locations, name)
            return location and self.get_module(module_name, location)
        module = self.get_stdlib_module(module_name)
        try:
            if module_name not in self.modeled_prefixes and not self.finder.has_stdlib_file(module_name):
                module.ensure_loaded()
        except ProgramError:
            return None
        return module

    def get_stdlib_module(self, name: str) -> ModuleModel:
        return self.get_module(name, STDLIB_LOCATION)

    def get_module(self, name: str, location: ModuleLocation) -> ModuleModel:
        key = name, location
        if key not in self._modules:
            is_source = (location.path or "").endswith(".py")
            module_class = StdlibModule if location is STDLIB_LOCATION else SourceModule if is_source else ModuleModel
            self._modules[key] = module_class(self, name, location)
        return self._modules[key]

    def require_module(self, module_name: str) -> ModuleModel:
        """Find `module_name` and verify that importing it succeeds, for code that would handle a failure."""
        module = self.find_module(module_name)
        if isinstance(module, StdlibModule) or module.in_project or "." in module_name:
            module.ensure_loaded()
            self.evaluator.run_cached(("requirements", module), lambda: self._check_requirements(module, depth=2))
        return module

    def import_module(self, module_name: str) -> ModuleModel:
        """Find `module_name`, and load it if it is project code or if a failure would be handled."""
        module = self.require_module(module_name) if self.evaluator.is_in_try_block else self.find_module(module_name)
        if module.in_project:
            module.ensure_loaded()
        return module

    def find_missing_requirement(self, module: ModuleModel) -> UnknownValue | None:
        """Return the cause if `module` unconditionally imports a package that is not installed."""
        if not (isinstance(module, SourceModule) and module.is_loaded):
            return None
        check = functools.partial(self.evaluator.try_evaluate, self._check_requirements, module, depth=0)
        return self.evaluator.run_cached(("direct requirements", module), check)  # type: ignore[no-any-return]

    def _check_requirements(self, module: ModuleModel, depth: int) -> None:
        """Raise `UndecidableError` if a required module is missing. Follow the package's own imports to `depth`."""
        if not isinstance(module, SourceModule):
            return
        if depth and module.in_project and any(guard.force_value() is not False for guard in module.raise_conditions):
            raise UndecidableError(f"whether importing {module.name} raises an exception")
        for required_name in module.required_modules:
            top_level_name = required_name.partition(".")[0]
            is_same_package = top_level_name == module.name.partition(".")[0]
            if is_same_package and not (depth and module.in_project):
                continue
            try:
                required_module = self.find_module(required_name if is_same_package else top_level_name)
            except ProgramError:
                raise UndecidableError(f"whether {module.name} can be imported without {required_name}") from None
            if is_same_package:
                required_module.ensure_loaded()
                self._check_requirements(required_module, depth - 1)

    def create_reference(self, module_name: str, name: str | None = None) -> ImportReference:
        """Return a deferred `import module_name`, or a deferred `from module_name import name`."""
        if name is None:
            return ImportReference(self.evaluator, module_name, lambda: self.find_module(module_name))
        origin, find_module = f"{module_name}.{name}", functools.partial(self.find_module, module_name)
        return ImportReference(self.evaluator, origin, lambda: self.import_member(find_module(), name), module_name)

    def import_member(self, module: ModuleModel, name: str) -> Value:
        value = module.find_member(name)
        if value is MISSING or (isinstance(value, ImportReference) and value.origin == f"{module.name}.{name}"):
            value = self.find_submodule(module, name)
            if value is None:
                raise ProgramError(ImportError(f"{module.name} does not define {name}"))
        return value

    def follow_reexports(self, value: Value) -> Value:
        """Follow the project's re-exports from `value` to its definition, which proves that the definition exists."""
        for _ in range(MAX_REEXPORT_DEPTH):
            if not isinstance(value, ImportReference):
                break
            package = self.find_module(value.origin.partition(".")[0])
            if (package.path and not package.in_project) or self._is_defined_in_text(value):
                break
            value = value.get_target()
        return value

    def _is_defined_in_text(self, reference: ImportReference) -> bool:
        """Return whether a text search finds the `def` or `class` of `reference` in a module that is not loaded."""
        module = self.find_module(reference.module_name) if reference.module_name else None
        if not isinstance(module, SourceModule) or module.trace is not None:
            return False
        names = self.evaluator.run_cached(("definitions", module), lambda: self._scan_definitions(module.path))
        return reference.origin.rpartition(".")[2] in names

    def _scan_definitions(self, path: str) -> frozenset[str]:
        """Return the top-level function and class names in `path`, or none if the file has to be parsed."""
        self.evaluator.record_input("file", path)
        try:
            source = Source.read(path)
        except SourceError:
            return frozenset()
        is_valid = not self.checks_imported_syntax or has_valid_bytecode(path, source.data)
        can_scan = is_valid and not self.policy.is_eagerly_evaluated(path, source.text)
        return frozenset(DEFINITION_NAME_PATTERN.findall(source.text) if can_scan else ())

    def execute_module(
        self, module: SourceModule, source: Source | None = None, *, is_eagerly_evaluated: bool = False
    ) -> EvaluationTrace:
        """Evaluate or index `module` and return its trace. `source` replaces the file's content.

        If `is_eagerly_evaluated` is false, the policy decides. An error is stored in `module.failure`.
        """
        module.trace = EvaluationTrace()
        self.loading_modules[module.name] = module
        self.evaluator.run_isolated(lambda: self._load_source(module, source, is_eagerly_evaluated), module.trace)
        self.loading_modules.pop(module.name, None)
        module.is_loaded = True
        return module.trace

    def _load_source(self, module: SourceModule, preloaded_source: Source | None, is_eagerly_evaluated: bool) -> None:
        path = module.path
        self.evaluator.record_input("file", path)
        try:
            source = preloaded_source or Source.read(path)
            module.text = source.text
            module.is_eagerly_evaluated = is_eagerly_evaluated or self.policy.is_eagerly_evaluated(path, source.text)
            checks_syntax = module.in_project and (is_eagerly_evaluated or self.checks_imported_syntax)
            if preloaded_source is None:
                module.syntax = self._parse_source(source, module.is_eagerly_evaluated, checks_syntax)
            else:
                module.syntax = PartialTree(source.tree, path, source.text)
        except SourceError as error:
            module.failure = ProgramError(SyntaxError(error.cause), (error.path, error.line))
            return
        module.namespace |= {
            "__name__": module.name,
            "__doc__": ast.get_docstring(module.syntax.tree, clean=False),
            "__package__": module.package,
            "__file__": path,
            "__spec__": ObjectModel("a module's spec", name=module.name, parent=module.package, origin=path),
        }
        if module.search_locations:
            module.namespace["__path__"] = list(module.search_locations)
        self._evaluate_top_level(self, module)

    def _parse_source(self, source: Source, is_eagerly_evaluated: bool, checks_syntax: bool) -> PartialTree:
        """With `checks_syntax`, raise SourceError if `source` does not parse or, if it is evaluated, compile."""
        if checks_syntax and not has_valid_bytecode(source.path, source.data):
            if not is_eagerly_evaluated:
                return PartialTree(source.tree, source.path, source.text)
            for line in find_compiler_warnings(source):
                self.evaluator.record_fact("warning", f"the syntax at {os.path.basename(source.path)}:{line}")
        return parse_without_bodies(source.text, source.path, skip_classes=not is_eagerly_evaluated)

    def share_globals(self, module: SourceModule) -> None:
        """Start tracing other modules' reads and writes of the values in the project module `module`."""
        for name, value in module.namespace.items() if module.in_project else ():
            is_evaluated = module.is_eagerly_evaluated and not isinstance(value, LazyValue | ModuleModel)
            if is_evaluated or isinstance(value, GuardedVariable):
                self.evaluator.mark_shared(value, module.get_state_key(name, is_contents=True))

    def may_mutate_global(self, module: SourceModule, name: str) -> bool:
        return self._side_effects.may_mutate_global(module, name)

    def may_write_variable(self, name: str) -> bool:
        modules = (*self._modules.values(), *self.loading_modules.values())
        project_modules = (module for module in modules if isinstance(module, SourceModule) and module.in_project)
        return self._side_effects.may_write_variable(name, project_modules)
