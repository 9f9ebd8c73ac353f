"""Which standard library functions the evaluator may call natively: pure functions, with bounded arguments."""

import enum
import re
import types

from suitelens.evaluate.evaluator import SET_ORDER_REASON
from suitelens.evaluate.values import UndecidableError, UnknownValue, Value
from suitelens.source.syntax import MUTATING_METHODS

MAX_SEQUENCE_LENGTH = 5_000_000
MAX_DECIMAL_EXPONENT = 10_000
MAX_SIZE_ARGUMENT = 20_000
VALUE_TOO_LARGE_REASON = "a value that is larger than the limit allows"


def _qualify_names(names_by_prefix: dict[str, str]) -> frozenset[str]:
    return frozenset(f"{prefix}.{name}" for prefix, names in names_by_prefix.items() for name in names.split())


DATA_MODULES = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "re", "uuid"})
"""Instances of the classes in these modules are plain data, and are not wrapped in a model."""

PURE_PATH_FUNCTIONS = "basename commonpath dirname isabs join normcase split splitext"
PURE_FUNCTIONS = _qualify_names(
    {
        "builtins": "abs all any ascii bin bool bytearray bytes chr complex dict divmod enumerate filter float format "
        "frozenset hex int len list map max min next oct ord range repr reversed round set slice sorted str sum "
        "tuple zip",
        "_operator": "add and_ concat contains eq floordiv ge getitem gt le lt ne neg not_ or_ sub truediv xor",
        "operator": "itemgetter",
        "_functools": "reduce",
        "collections": "ChainMap Counter OrderedDict defaultdict deque",
        "posixpath": PURE_PATH_FUNCTIONS,
        "ntpath": PURE_PATH_FUNCTIONS,
        "posix": "fspath _path_normpath",
        "nt": "fspath _path_normpath",
        "os._fscodec.<locals>": "fsencode fsdecode",
        "pathlib": "Path PurePath PurePosixPath PureWindowsPath PosixPath WindowsPath",
        "platform": "machine python_implementation python_version python_version_tuple release system",
        "json": "dumps loads",
        "uuid": "UUID uuid3 uuid5",
        "fnmatch": "fnmatch fnmatchcase",
        "inspect": "cleandoc",
        "enum": "auto",
        "_struct": "calcsize",
        "sys": "getdefaultencoding getfilesystemencoding intern",
        "shlex": "join quote split",
        "html": "escape unescape",
        "typing": "NewType ParamSpec TypeVar TypeVarTuple",
    }
)
PURE_MODULES = frozenset(
    "binascii cmath datetime fractions ipaddress itertools keyword math re textwrap unicodedata urllib.parse".split()
)
PURE_TYPES = _qualify_names(
    {
        "builtins": "bytearray bytes complex dict dict_items dict_keys float frozenset int list range set str tuple",
        "collections": "ChainMap Counter OrderedDict defaultdict deque",
        "decimal": "Decimal",
    }
)
PURE_PATH_METHODS = frozenset(
    "as_posix as_uri is_absolute is_relative_to joinpath match relative_to with_name with_stem with_suffix".split()
)
IMPURE_METHODS = frozenset("astimezone fromtimestamp now purge timestamp today utcnow Scanner".split())
BYTEARRAY_MUTATORS = _qualify_names({"builtins.bytearray": "resize take_bytes"})
"""Not in `MUTATING_METHODS`, which is matched against calls on objects of any type."""
READABLE_DUNDERS = frozenset(
    "__all__ __args__ __bases__ __class__ __doc__ __file__ __members__ __module__ __mro__ __name__ __new__ __origin__ "
    "__qualname__ __version__".split()
)

SHALLOW_FUNCTIONS = _qualify_names(
    {
        "builtins": "bool dict enumerate filter len list map next reversed tuple zip dict.update list.extend",
        "collections": "OrderedDict deque",
    }
)
"""These iterate over their arguments without inspecting the elements, which may therefore be unknown."""
KEYWORD_STORING_FUNCTIONS = _qualify_names({"builtins": "dict dict.update", "collections": "OrderedDict"})
FIRST_STORED_ARGUMENT_INDEX = {"builtins.list.append": 0} | dict.fromkeys(
    _qualify_names({"builtins": "list.insert dict.get dict.setdefault dict.fromkeys dict.pop"}), 1
)
"""The function only stores or returns the arguments from this index on, which may therefore be unknown."""
PLAIN_DATA_CONSTRUCTORS = _qualify_names(
    {
        "builtins": "bytearray dict frozenset list range set slice sorted tuple",
        "collections": "Counter OrderedDict defaultdict deque",
        "datetime": "date datetime time timedelta timezone",
        "decimal": "Decimal",
        "pathlib": "Path PurePath",
        "uuid": "UUID",
    }
)
ORDER_INSENSITIVE_FUNCTIONS = _qualify_names({"builtins": "all any bool frozenset len max min set sorted"})
SIZE_ARGUMENT_FUNCTION_PATTERN = re.compile(
    r"itertools\.(?!count|islice|repeat)|textwrap\.|json\.|"
    r".*\.(bytes|bytearray|center|comb|expandtabs|factorial|ljust|perm|resize|rjust|round|to_bytes|zfill)$"
)
"""Matches the functions whose time or memory use grows with an integer argument."""
ARITHMETIC_FUNCTION_PATTERN = re.compile(r"builtins\.(abs|round|sum)$|_operator\.|decimal\.Decimal\.|math\.")
"""Matches the functions that round a `Decimal` result according to the decimal context."""
DECIMAL_CONTEXT_REASON = "the decimal context"
LOCALE_DIRECTIVE_PATTERN = re.compile(r"%[-^#EO]?[aAbBchprxX]")
LARGE_EXPONENT_PATTERN = re.compile(r"[eE][-+]?[\d_]{5}")
LARGE_WIDTH_PATTERN = re.compile(r"[%:][^{}%]{0,6}?(\d{7}|\*)")
NESTED_QUANTIFIER_PATTERN = re.compile(r"[*+}|][^()]*\)+[*+{]")
COMPOUND_FIELD_PATTERN = re.compile(r"\{[^{}:!]*[.\[]|\{[^{}]*\{")


def get_receiver(native_value: Value) -> Value:
    receiver = native_value.__self__ if isinstance(native_value, types.MethodType | types.BuiltinMethodType) else None
    return None if isinstance(receiver, types.ModuleType) else receiver


def get_qualified_name(native_value: Value) -> str:
    """Return a name such as `builtins.list.append` for a method, or `posixpath.join` for a function."""
    receiver, defining_class = get_receiver(native_value), getattr(native_value, "__objclass__", None)
    if receiver is not None:
        classes = (*(receiver.__mro__ if isinstance(receiver, type) else ()), *type(receiver).__mro__)
        defining_class = next((base for base in classes if native_value.__name__ in vars(base)), classes[0])
    if isinstance(defining_class, type):
        return f"{get_qualified_name(defining_class)}.{native_value.__name__}"
    definition = native_value if isinstance(getattr(native_value, "__qualname__", None), str) else type(native_value)
    return f"{getattr(definition, '__module__', None)}.{definition.__qualname__}"


def is_named_tuple_class(native_value: Value) -> bool:
    return isinstance(native_value, type) and issubclass(native_value, tuple) and hasattr(native_value, "_fields")


def is_decimal(value: Value) -> bool:
    """Return whether `value` is a `Decimal`, without importing that module."""
    return type(value).__name__ == "Decimal"


def create_rounded_decimal() -> UnknownValue:
    """Return the result of decimal arithmetic, which depends on a context that any module may have changed."""
    return UnknownValue(DECIMAL_CONTEXT_REASON, native_type=object)


def is_mutator(qualified_name: str) -> bool:
    """Return whether the method `qualified_name` mutates the container that it is bound to."""
    return qualified_name.rpartition(".")[2] in MUTATING_METHODS or qualified_name in BYTEARRAY_MUTATORS


def is_pure(function: Value, qualified_name: str) -> bool:
    """Return whether calling `function` has no side effects, other than mutating the container that it is bound to."""
    prefix, _, name = qualified_name.rpartition(".")
    is_unbound_method = hasattr(function, "__objclass__") and not hasattr(function, "__self__")
    if is_unbound_method and (is_mutator(qualified_name) or "format" in name):
        return False  # The checks on the receiver would be bypassed, as in `list.append(cases, 1)`.
    if qualified_name in PURE_FUNCTIONS or is_named_tuple_class(function) or name in ("_asdict", "_replace"):
        return True
    if isinstance(function, type) and (issubclass(function, BaseException) or qualified_name == "decimal.Decimal"):
        return function.__module__ in ("builtins", "decimal", "unittest.case")
    if isinstance(function, enum.EnumType):
        return bool(function.__members__)
    if prefix.startswith("pathlib."):
        return name in PURE_PATH_METHODS
    if name.startswith("_") or name in IMPURE_METHODS:
        return False
    is_in_pure_module = prefix in PURE_MODULES or prefix.rpartition(".")[0] in PURE_MODULES
    return is_in_pure_module or prefix in PURE_TYPES or (prefix == "base64" and name.endswith(("4encode", "4decode")))


def validate_arguments(name: str, receiver: Value, arguments: list[Value], keywords: dict[str, Value]) -> None:
    """Raise `UndecidableError` if calling `name` could be slow, use too much memory or depend on the hash seed."""
    values = [*arguments, *keywords.values()]
    is_set_method = isinstance(receiver, set | frozenset)
    is_order_insensitive = (name in ORDER_INSENSITIVE_FUNCTIONS and "key" not in keywords) or is_set_method
    is_recursive = name not in SHALLOW_FUNCTIONS and not name.startswith("itertools")
    for value in values:
        if type(value) is range and name != "builtins.len" and value[MAX_SEQUENCE_LENGTH:]:
            raise UndecidableError("a range that is longer than the limit allows")
        if type(value) is int and abs(value) > MAX_SIZE_ARGUMENT and SIZE_ARGUMENT_FUNCTION_PATTERN.match(name):
            raise UndecidableError(VALUE_TOO_LARGE_REASON)
        if type(value) is str and name.startswith("fractions.") and LARGE_EXPONENT_PATTERN.search(value):
            raise UndecidableError(VALUE_TOO_LARGE_REASON)
        if not is_order_insensitive and contains_unordered_set(value, is_recursive=is_recursive):
            raise UndecidableError(SET_ORDER_REASON)
    if is_set_method and name.endswith(".pop"):
        raise UndecidableError(SET_ORDER_REASON)
    if name.startswith("re.") and not name.endswith((".compile", ".escape")) and not name.startswith("re.Match"):
        _validate_regex_match([receiver, *values] if isinstance(receiver, re.Pattern) else values)
    elif name.endswith((".format", ".format_map")):
        template = receiver if isinstance(receiver, str) else "{:" + "".join(map(str, arguments[1:]))
        validate_format_string(template)
        validate_format_settings(template, values)
    elif name.endswith((".strftime", ".strptime")):
        validate_format_settings(str(values[-1:]), [])
    elif name.endswith((".replace", ".join", ".translate")) and isinstance(receiver, str | bytes):
        growth_factor = max((len(value) for value in values if hasattr(value, "__len__")), default=1)
        if len(receiver) * growth_factor > 20 * MAX_SEQUENCE_LENGTH:
            raise UndecidableError(VALUE_TOO_LARGE_REASON)


def contains_unordered_set(value: Value, *, is_recursive: bool = True) -> bool:
    if isinstance(value, set | frozenset):
        return len(value) > 1
    if is_recursive and isinstance(value, list | tuple | dict):
        return any(map(contains_unordered_set, value.values() if isinstance(value, dict) else value))
    return False


def validate_format_string(template: str) -> None:
    """Raise `UndecidableError` if `template` has a huge or variable width, or a field that is not a plain name."""
    if LARGE_WIDTH_PATTERN.search(template) or COMPOUND_FIELD_PATTERN.search(template.replace("{{", "")):
        raise UndecidableError("an unsupported format string")


def validate_format_settings(template: str, values: list[Value]) -> None:
    """Raise `UndecidableError` if formatting `values` with `template` depends on the locale or the decimal context."""
    if LOCALE_DIRECTIVE_PATTERN.search(template) or re.search(r":[^{}]*n(}|$)", template):
        raise UndecidableError("the locale")
    if "." in template and any(map(is_decimal, values)):
        raise UndecidableError(DECIMAL_CONTEXT_REASON)


def _validate_regex_match(values: list[Value]) -> None:
    """Raise `UndecidableError` unless the pattern `values[0]` is provably fast: a match cannot be interrupted."""
    pattern = str(getattr(values[0], "pattern", values[0])) if values else ""
    max_length = max((len(value) for value in values[1:] if isinstance(value, str | bytes)), default=0)
    quantifier_count = len(re.findall(r"[*+}]", pattern))
    if (
        NESTED_QUANTIFIER_PATTERN.search(pattern)
        or pattern.count("?") > 16
        or max(max_length // 4, 2) ** quantifier_count > 10**8
    ):
        raise UndecidableError("a regular expression that could take long")
