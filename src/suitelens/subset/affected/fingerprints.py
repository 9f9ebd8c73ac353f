"""Fingerprints of what pytest itself decides: the configuration of a run, and the definition of each item."""

import datetime
import decimal
import enum
import fractions
import os
import pathlib
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pytest

from suitelens import pytest_internals
from suitelens.cache.fingerprints import hash_bytes
from suitelens.dependencies.portable import PortableInputs, fingerprint_distributions

NEUTRAL_OPTIONS = frozenset(
    """file_or_dir keyword markexpr deselect ignore ignore_glob keepduplicates pyargs collectonly maxfail lf failedfirst
    newfirst last_failed_no_failures cacheshow cacheclear continue_on_collection_errors collect_in_virtualenv rootdir
    inifilename override_ini basetemp confcutdir verbose quiet no_header no_summary fold_skipped force_short_summary
    reportchars disable_warnings showlocals tbstyle xfail_tb showcapture fulltrace color code_highlight durations
    durations_min xmlpath junitprefix pastebin debug traceconfig setupshow usepdb usepdb_cls trace numprocesses
    maxprocesses maxworkerrestart dist distload loadgroup loadscopereorder tx px rsyncdir rsyncignore testrunuid
    maxschedchunk looponfail no_cov no_cov_on_fail htmlpath self_contained_html instafail splits group durations_path
    store_durations clean_durations splitting_algorithm randomly_seed random_order_seed report_log
    suitelens_prune suitelens_shard suitelens_observe suitelens_output suitelens_sizes
    addopts cache_dir testpaths norecursedirs markers console_output_style minversion required_plugins""".split()
)
"""The options and settings that affect only which tests run, in which process, or how the result is shown."""
NEUTRAL_PREFIXES = ("cov_", "stepwise", "junit_", "log_cli", "log_file", "suitelens_affected", "json_report", "rsync")
PLAIN_TYPES = frozenset(
    {
        *(type(None), bool, int, float, complex, str, bytes, bytearray, range, type(...), type(pathlib.Path())),
        *(decimal.Decimal, fractions.Fraction, datetime.date, datetime.timedelta),
    }
)
"""Their `repr` is their whole value, and runs no project code."""
MAX_DEPTH, MAX_INTEGER_BITS = 8, 4096


class ItemIdentity(NamedTuple):
    key: str
    """The digest of the node ID, which may contain a secret."""
    digest: str
    """Covers the item's parameters, marks and fixtures."""
    is_exact: bool
    """Whether `digest` covers the values of all parameters."""


class ValueFormatter:
    """Formats values for a digest, without calling project code. `is_exact` is False once a value was left out."""

    def __init__(self) -> None:
        self.is_exact = True

    def format_value(self, value: Any, depth: int = 0) -> str:
        value_type = type(value)
        if value_type is int and value.bit_length() > MAX_INTEGER_BITS:
            return hex(value)
        if value_type in PLAIN_TYPES:
            with suppress(ValueError):  # A fraction or a range may hold an integer with too many digits to print.
                return repr(value)
        if value_type in (list, tuple, dict, set, frozenset) and depth < MAX_DEPTH:
            parts = [self.format_value(each, depth + 1) for each in (value.items() if value_type is dict else value)]
            return f"{value_type.__name__}({','.join(sorted(parts) if value_type in (set, frozenset) else parts)})"
        self.is_exact = False
        return f"<{value._name_ if issubclass(value_type, enum.Enum) else value_type.__name__}>"


def fingerprint_configuration(config: pytest.Config, inputs: PortableInputs) -> dict[str, str]:
    """Return the fingerprints of the inputs on which every test depends, by their description."""
    values: dict[str, object] = {
        "the interpreter": (
            sys.implementation.name,
            sys.version_info[:],
            sys.abiflags,
            sys.platform,
            platform.machine(),
        ),
        "the interpreter's options": (sys.flags.optimize, sys.flags.dev_mode, sys.flags.utf8_mode, sys.warnoptions),
        "the working directory": inputs.encode_path(str(config.invocation_params.dir)),
        "the umask": _get_umask(),
        **{f"the distribution {name}": version for name, version in fingerprint_distributions().items()},
        **{f"the option {name}": value for name, value in _iter_relevant(vars(config.option), vars(config.option).get)},
        **{
            f"the setting {name}": value
            for name, value in _iter_relevant(pytest_internals.get_setting_names(config), config.getini)
        },
    }
    # `-p` also decides which options exist, so a plugin without options is the only one that it must identify.
    values["the option plugins"] = sorted({name for name in config.option.plugins if "suitelens" not in name})
    format_value = ValueFormatter().format_value
    return {name: _compute_portable_digest(format_value(value), inputs) for name, value in values.items()}


def is_neutral_option(name: str) -> bool:
    return name in NEUTRAL_OPTIONS or name.startswith(NEUTRAL_PREFIXES)


def _get_umask() -> int:
    os.umask(umask := os.umask(0o077))
    return umask


def _iter_relevant(names: Any, get_value: Callable[[str], object]) -> Iterator[tuple[str, object]]:
    for name in names:
        if not is_neutral_option(name):
            try:
                value = get_value(name)
            except ValueError, TypeError, pytest.UsageError:  # pytest reports it if the setting is used.
                continue
            if value is not None and value != []:
                yield name, value


def identify_item(item: pytest.Item, inputs: PortableInputs) -> ItemIdentity:
    formatter = ValueFormatter()
    parts = [formatter.format_value(callspec.params)] if (callspec := getattr(item, "callspec", None)) else []
    parts += [
        mark.name + formatter.format_value((mark.args, mark.kwargs))
        for mark in item.iter_markers()
        if mark.name != "parametrize"
    ]
    for name, definitions in sorted(pytest_internals.get_fixture_closure(item).items()):
        parts += [f"{name} {each.scope} {each.baseid} {getattr(each.func, '__name__', '')}" for each in definitions]
    parts += getattr(item, "fixturenames", ())
    if isinstance(item, pytest.DoctestItem):
        parts += [repr((each.source, each.want, each.options)) for each in item.dtest.examples]
    key, digest = _compute_portable_digest(item.nodeid, inputs), _compute_portable_digest("\n".join(parts), inputs)
    return ItemIdentity(key, digest, formatter.is_exact)


def _compute_portable_digest(text: str, inputs: PortableInputs) -> str:
    return hash_bytes(inputs.replace_directories(text).encode(errors="backslashreplace"), 8)
