"""Splitting and joining pytest node IDs, and command-line arguments of the same form.

    tests/test_cart.py::TestCart::test_total[empty]
    path                local ID
                        names                parameter ID

A path may contain `[`, and a parameter ID may contain both `::` and `[`. The path is therefore split off first, then
the parameter ID, then the names.
"""

SEPARATOR = "::"


def split_nodeid(nodeid: str) -> tuple[str, str]:
    """Return the path and the local ID, which is empty for a file or directory."""
    path, _, local_id = nodeid.partition(SEPARATOR)
    return path, local_id


def get_nodeid_path(nodeid: str) -> str:
    return nodeid.partition(SEPARATOR)[0]


def get_local_id(nodeid: str) -> str:
    return nodeid.partition(SEPARATOR)[2]


def has_local_id(nodeid: str) -> bool:
    return SEPARATOR in nodeid


def join_nodeid(*parts: str) -> str:
    return SEPARATOR.join(parts)


def split_parameters(local_id: str) -> tuple[str, str | None]:
    """Return `local_id` without its parameter ID, and the parameter ID without its brackets, or None."""
    name, bracket, parameter_id = local_id.partition("[")
    return name, parameter_id.removesuffix("]") if bracket else None


def strip_parameters(nodeid: str) -> str:
    """Return the node ID of the function to which the case `nodeid` belongs."""
    path, separator, local_id = nodeid.partition(SEPARATOR)
    return path + separator + local_id.partition("[")[0]


def split_names(local_id: str) -> list[str]:
    """Return the class names and the function name in `local_id`, outermost first, without the parameter ID."""
    return local_id.partition("[")[0].split(SEPARATOR)


def split_last_name(nodeid: str) -> tuple[str, str]:
    """Return the node ID of the parent, and the last name with its parameter ID. A bare path has an empty parent."""
    parameters_index = nodeid.find("[", max(nodeid.find(SEPARATOR), 0))
    index = nodeid.rfind(SEPARATOR, 0, len(nodeid) if parameters_index < 0 else parameters_index)
    return ("", nodeid) if index < 0 else (nodeid[:index], nodeid[index + len(SEPARATOR) :])


def is_selected_by(nodeid: str, selector: str) -> bool:
    """Return whether `nodeid` equals `selector`, or is a member or parametrized case of it. Both may be local IDs."""
    return nodeid == selector or nodeid.startswith((selector + SEPARATOR, selector + "["))
