"""pytest's builtin command-line options, and a parser for them."""

import argparse
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn, override

from suitelens.errors import UsageError


class PytestOption(NamedTuple):
    names: tuple[str, ...]
    attributes: dict[str, Any]
    """The keyword arguments of `ArgumentParser.add_argument`."""


class ParsedArguments(NamedTuple):
    values: dict[str, Any]
    """The value of every option by `dest`, including defaults."""
    paths: list[str]
    unknown: list[str]


def _define_option(names: str, dest: str | None = None, **attributes: Any) -> PytestOption:
    return PytestOption(tuple(names.split()), attributes | ({"dest": dest} if dest else {}))


def _define_flag(names: str, dest: str | None = None) -> PytestOption:
    return _define_option(names, dest, action="store_true")


def _define_repeatable(names: str, dest: str | None = None, **attributes: Any) -> PytestOption:
    return _define_option(names, dest, action="append", **attributes)


def _define_choice(names: str, dest: str | None, choices: str, **attributes: Any) -> PytestOption:
    """Define an option with space-separated `choices`, of which the first is the default."""
    return _define_option(names, dest, **{"choices": choices.split(), "default": choices.split()[0], **attributes})


# Keyed by the builtin plugin that adds them: `-p no:NAME` removes that plugin's options.
BUILTIN_OPTIONS = frozendict(
    mark=(
        _define_option("-k", "keyword", default=""),
        _define_option("-m", "markexpr", default=""),
        _define_flag("--markers"),
    ),
    main=(
        _define_option("-x --exitfirst", "maxfail", action="store_const", const=1),
        _define_option("--maxfail", type=int, default=0),
        _define_flag("--strict-config"),
        _define_flag("--strict-markers"),
        _define_flag("--strict"),
        _define_repeatable("-W --pythonwarnings"),
        _define_option("--max-warnings"),
        _define_flag("--collectonly --collect-only --co"),
        _define_flag("--pyargs"),
        _define_repeatable("--ignore"),
        _define_repeatable("--ignore-glob"),
        _define_repeatable("--deselect"),
        _define_option("--confcutdir"),
        _define_flag("--noconftest"),
        _define_flag("--keepduplicates --keep-duplicates"),
        _define_flag("--collect-in-virtualenv"),
        _define_flag("--continue-on-collection-errors"),
        _define_choice("--import-mode", "importmode", "prepend append importlib"),
        _define_option("-c --config-file", "inifilename"),
        _define_option("--rootdir"),
        _define_option("--basetemp"),
    ),
    runner=(_define_option("--durations", type=int), _define_option("--durations-min", type=float)),
    fixtures=(
        _define_flag("--fixtures --funcargs", "showfixtures"),
        _define_flag("--fixtures-per-test", "show_fixtures_per_test"),
    ),
    helpconfig=(
        _define_option("-V --version", action="count", default=0),
        _define_flag("-h --help"),
        _define_repeatable("-p", "plugins", default=[]),
        _define_flag("--disable-plugin-autoload"),
        _define_flag("--traceconfig --trace-config"),
        _define_option("--debug", nargs="?", const="pytestdebug.log"),
        _define_repeatable("-o --override-ini"),
    ),
    terminal=(
        _define_option("-v --verbose", action="count", default=0),
        _define_option("-q --quiet", action="count", default=0),
        _define_option("--verbosity", "verbose", type=int, default=0),
        _define_flag("--no-header"),
        _define_flag("--no-summary"),
        _define_option("--no-fold-skipped", "fold_skipped", action="store_false"),
        _define_flag("--force-short-summary"),
        _define_option("-r --report-chars", "reportchars", default="fE"),
        _define_flag("--disable-warnings --disable-pytest-warnings"),
        _define_flag("-l --showlocals"),
        _define_option("--no-showlocals", "showlocals", action="store_false"),
        _define_choice("--tb", "tbstyle", "auto long short no line native"),
        _define_flag("--xfail-tb"),
        _define_choice("--show-capture", "showcapture", "all no stdout stderr log"),
        _define_flag("--fulltrace --full-trace"),
        _define_choice("--color", None, "auto yes no"),
        _define_choice("--code-highlight", None, "yes no"),
    ),
    debugging=(
        _define_flag("--pdb", "usepdb"),
        _define_option("--pdbcls", "usepdb_cls"),
        _define_flag("--trace"),
    ),
    capture=(
        _define_choice("--capture", None, "fd sys no tee-sys"),
        _define_option("-s", "capture", action="store_const", const="no"),
    ),
    skipping=(_define_flag("--runxfail"),),
    pastebin=(_define_choice("--pastebin", None, "failed all", default=None),),
    assertion=(_define_choice("--assert", "assertmode", "rewrite plain"),),
    junitxml=(
        _define_option("--junitxml --junit-xml", "xmlpath"),
        _define_option("--junitprefix --junit-prefix"),
    ),
    doctest=(
        _define_flag("--doctest-modules", "doctestmodules"),
        _define_choice(
            "--doctest-report", "doctestreport", "udiff none cdiff ndiff only_first_failure", type=str.lower
        ),
        _define_repeatable("--doctest-glob", "doctestglob", default=[]),
        _define_flag("--doctest-ignore-import-errors"),
        _define_flag("--doctest-continue-on-failure"),
    ),
    cacheprovider=(
        _define_flag("--lf --last-failed"),
        _define_flag("--ff --failed-first", "failedfirst"),
        _define_flag("--nf --new-first", "newfirst"),
        _define_repeatable("--cache-show", "cacheshow", nargs="?"),
        _define_flag("--cache-clear", "cacheclear"),
        _define_choice("--lfnf --last-failed-no-failures", "last_failed_no_failures", "all none"),
    ),
    stepwise=(
        _define_flag("--sw --stepwise", "stepwise"),
        _define_flag("--sw-skip --stepwise-skip", "stepwise_skip"),
        _define_flag("--sw-reset --stepwise-reset", "stepwise_reset"),
    ),
    setuponly=(_define_flag("--setuponly --setup-only"), _define_flag("--setupshow --setup-show")),
    setupplan=(_define_flag("--setupplan --setup-plan"),),
    logging=(
        *(
            _define_option(f"--log-{handler}{suffix}")
            for handler in ("", "cli-", "file-")
            for suffix in ("level", "format", "date-format")
        ),
        _define_option("--log-file"),
        _define_choice("--log-file-mode", None, "w a", default=None),
        _define_option("--log-auto-indent"),
        _define_repeatable("--log-disable", "logger_disable", default=[]),
    ),
)
OPTION_MIN_VERSIONS = frozendict({"--max-warnings": (9, 1), "--report-chars": (9, 1)})

# Options, by `dest`, that static analysis does not model. Most replace collection or make it depend on a previous run.
UNSUPPORTED_OPTIONS = frozendict(
    lf="--lf",
    failedfirst="--ff",
    newfirst="--nf",
    stepwise="--sw",
    stepwise_skip="--sw-skip",
    stepwise_reset="--sw-reset",
    pyargs="--pyargs",
    keepduplicates="--keep-duplicates",
    markers="--markers",
    showfixtures="--fixtures",
    show_fixtures_per_test="--fixtures-per-test",
    cacheshow="--cache-show",
    max_warnings="--max-warnings",
    help="--help",
    version="--version",
)

# Command lines that differ only in these options share cached per-file results, unless a hook reads one of them.
CACHE_NEUTRAL_OPTIONS = frozenset(
    "keyword markexpr deselect file_or_dir collectonly verbose quiet maxfail capture reportchars tbstyle".split()
)


class _PytestArgumentParser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse_arguments(
    arguments: Sequence[str], version: tuple[int, int], plugin_options: Sequence[PytestOption] = ()
) -> ParsedArguments:
    parser = _build_parser(version, plugin_options) if plugin_options else _build_builtin_parser(version, ())
    try:
        namespace, remaining_arguments = parser.parse_known_args(arguments)
    except (RecursionError, UnicodeError) as error:
        cause = "includes itself" if isinstance(error, RecursionError) else f"cannot be decoded: {error}"
        file_names = ", ".join(argument for argument in arguments if argument.startswith("@"))
        raise UsageError(f"{file_names}: an argument file {cause}") from None
    values = vars(namespace)
    values["verbose"] -= values["quiet"]
    # argparse does not consume unknown options, or positional arguments that follow an option.
    remaining_paths = [argument for argument in remaining_arguments if not argument.startswith("-")]
    values["file_or_dir"] = values["file_or_dir"] + remaining_paths
    unknown_options = [argument for argument in remaining_arguments if argument.startswith("-")]
    return ParsedArguments(values, values["file_or_dir"], unknown_options)


def iter_builtin_options(version: tuple[int, int]) -> Iterator[PytestOption]:
    for options in BUILTIN_OPTIONS.values():
        for names, attributes in options:
            if available_names := tuple(name for name in names if version >= OPTION_MIN_VERSIONS.get(name, version)):
                yield PytestOption(available_names, attributes)


def _build_parser(version: tuple[int, int], plugin_options: Sequence[PytestOption]) -> _PytestArgumentParser:
    parser = _PytestArgumentParser(prog="pytest", add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    group = parser.add_argument_group()  # Unlike a parser, a group builds no help formatter for each option.
    group.add_argument("file_or_dir", nargs="*")
    for names, attributes in (*iter_builtin_options(version), *plugin_options):
        try:
            group.add_argument(*names, **attributes)
        except (argparse.ArgumentError, TypeError, ValueError) as error:
            raise UsageError(f"cannot add the option {'/'.join(names)}: {error}") from None
    parser.set_defaults(max_warnings=None)
    return parser


_build_builtin_parser = cache(_build_parser)
