"""The uses of Django's templates. Django reads each file once, so only the first use raises a file event."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from suitelens.observe.interceptors import ExitCallback, Interceptor
from suitelens.observe.observer import Observer
from suitelens.observe.recorder import AccessRecorder

__tracebackhide__ = True

TEMPLATE_LOADER = "django.template.loaders.filesystem"
"""The module that reads the files whose later uses `track_templates` reports."""


def track_templates(observer: Observer, add_file: Callable[[str], None]) -> None:
    """Call `add_file` with the name of each template that is looked up or rendered. The name may not be a path."""
    observer.add_interceptors(
        {
            "django.template.loaders.cached:Loader.get_template": _TemplateInterceptor(add_file, is_result=True),
            "django.template.base:Template.render": _TemplateInterceptor(add_file, is_result=False),
        }
    )


@dataclass
class _TemplateInterceptor(Interceptor):
    add_file: Callable[[str], None]
    is_result: bool
    """Whether the function returns the template. Otherwise it is a method of the template."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        if self.is_result:
            return self._add_template
        self._add_template(args[0])
        return None

    def _add_template(self, template: object) -> None:
        if isinstance(name := getattr(getattr(template, "origin", None), "name", None), str):
            self.add_file(name)
