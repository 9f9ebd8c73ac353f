"""`suitelens check`. If no input has changed, replay the cached output without importing even argparse."""

import gc
import sys

from suitelens.cache.replay import load_cached_output
from suitelens.cli.output import write_output
lazy from suitelens.cli.check_uncached import run_check_uncached
lazy from suitelens.parallel import raise_gc_threshold


def run(arguments: list[str]) -> int:
    is_terminal = sys.stdout.isatty()
    output = None if "--no-cache" in arguments else load_cached_output("check", arguments, is_terminal)
    if output is None:
        raise_gc_threshold()  # Before the lazy import resolves: importing creates no garbage either.
        output = run_check_uncached(arguments, is_terminal)
        gc.freeze()  # Otherwise Python deallocates every syntax tree at exit.
    write_output(output.results, output.destination)
    sys.stderr.write(output.summary)
    return output.exit_code
