"""`suitelens collect`. On a cache hit it replays the previous output without importing even argparse."""

import os
import sys

from suitelens.cache.directory import iter_candidate_rootdirs
from suitelens.cache.replay import CommandOutput, is_output_file_argument, load_cached_output
from suitelens.cache.sections import read_sections, write_sections
from suitelens.cli.output import write_output
from suitelens.dependencies.index import DependencyIndex, get_index_name
lazy from suitelens.cli.collect_uncached import collect_uncached


def run(arguments: list[str]) -> int:
    if "--no-cache" in arguments or "--verify" in arguments or "--affected" in arguments:
        output = None
    else:
        output = load_cached_output("collect", arguments) if "--static" in arguments else _load_output(arguments)
    if output is None:
        output, index, includes_lines = collect_uncached(arguments)
        if index:
            _store_output(arguments, output, index, includes_lines)
    write_output(output.results, output.destination)
    sys.stderr.write(output.summary)
    return output.exit_code


def _store_output(arguments: list[str], output: CommandOutput, index: DependencyIndex, includes_lines: bool) -> None:
    """Store `output`, which stays valid for as long as `index` is valid and has the same revision."""
    revision = index.get_revision(includes_lines=includes_lines)
    fields = (
        index.name,
        revision,
        "lines" * includes_lines,
        str(output.exit_code),
        output.destination or "",
        output.summary,
    )
    sections = [output.results, *(field.encode(errors="surrogateescape") for field in fields)]
    write_sections(index.rootdir, get_index_name("collection_output", os.getcwd(), arguments), sections)


def _load_output(arguments: list[str]) -> CommandOutput | None:
    name = get_index_name("collection_output", cwd := os.getcwd(), arguments)
    for rootdir in iter_candidate_rootdirs(arguments, cwd):
        if (stored := read_sections(rootdir, name)) and len(sections := stored[0]) == 7:
            fields = (section.decode(errors="surrogateescape") for section in sections[1:])
            index_name, revision, includes_lines, exit_code, destination, summary = fields
            is_trusted = exit_code.isdecimal() and (not destination or is_output_file_argument(arguments, destination))
            index = DependencyIndex.load_index(rootdir, os.path.basename(index_name)) if is_trusted else None
            is_valid = index is not None and index.find_change() is None
            if index and is_valid and revision == index.get_revision(includes_lines=bool(includes_lines)):
                return CommandOutput(int(exit_code), sections[0], summary, destination or None)
    return None
