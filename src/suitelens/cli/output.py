"""Write a command's output to stdout or to --output-file. A cache hit imports this, so keep its imports minimal."""

import sys

lazy from suitelens.filesystem import write_output_file


def write_output(content: str | bytes, output_file: str | None = None) -> None:
    """Write `content`, encoding text as UTF-8 regardless of the locale so that the output is reproducible."""
    data = content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
    if output_file:
        write_output_file(output_file, data)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
