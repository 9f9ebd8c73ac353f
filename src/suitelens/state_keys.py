"""Keys for mutable state that test modules share, so that the reads and writes of two files can be intersected."""

from typing import NamedTuple


class SharedStateKey(NamedTuple):
    """One item of process-wide state that importing a module may read or write."""

    namespace: str
    """The path of a project module, the name of another module, `os.environ` or `sys.path`."""
    name: str = ""
    """A global, an environment variable or a `sys.path` entry. Empty for the namespace as a whole."""
    is_contents: bool = False
    """Whether the key denotes the elements of the container that `name` is bound to, instead of the binding."""
    is_direct: bool = False
    """Whether the key matches only writes by a test module's own code, and not those by a module that it imports."""

    @property
    def description(self) -> str:
        """The text that names this state in a message."""
        if self.is_contents:
            return f"the contents of {self.name}"
        return self.name or ("another module" if self.namespace.endswith(".py") else self.namespace)


SYS_PATH_KEY = SharedStateKey("sys.path")
CWD_KEY = SharedStateKey("the working directory")
