"""Interception of the attribute reads of one object, such as pytest's options."""

from collections.abc import Callable, Iterable

__tracebackhide__ = True


def intercept_attribute_reads(target: object, names: Iterable[str], on_read: Callable[[str], None]) -> None:
    """Change the class of `target` to a subclass that calls `on_read` whenever one of `names` is read.

    Earlier interceptions of `target` remain in effect. A copy or a pickle of `target` has its original class.
    """
    base = type(target)

    def build_property(name: str) -> property:
        inherited_property = getattr(base, name, None)

        def get_value(self: object) -> object:
            on_read(name)
            if isinstance(inherited_property, property):
                return inherited_property.__get__(self)
            if name not in vars(self):
                raise AttributeError(name)
            return vars(self)[name]

        return property(get_value, lambda self, value: vars(self).__setitem__(name, value))

    members: dict[str, object] = {name: build_property(name) for name in names}
    if base.__reduce__ is object.__reduce__:
        members["__reduce__"] = lambda self: (object.__new__, (base,), vars(self))
    target.__class__ = type(base.__name__, (base,), members)
