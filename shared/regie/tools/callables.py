"""Reads a function, a method, a partial or a callable object: its name, its docstring and its open parameters."""

import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints


class Reading:
    def __init__(self, function: Any) -> None:
        self._called: Callable[..., Any] = getattr(function, "__func__", function) if _is_marked(function) else function
        inner = self._called.func if isinstance(self._called, functools.partial) else self._called
        is_object = not hasattr(inner, "__name__")
        self._code = inspect.unwrap(type(inner).__call__ if is_object else inner)
        self.name: str = getattr(function, "__name__", None) or (type(inner) if is_object else inner).__name__
        own = vars(function).get("__doc__") if isinstance(function, functools.partial) else None
        self.doc = inspect.cleandoc(own) if own else _doc_of_object(inner) if is_object else inspect.getdoc(inner) or ""
        run = self._code if is_object else inner
        self.yields = inspect.isgeneratorfunction(run) or inspect.isasyncgenfunction(run)

        self.fixed: set[str] = set()
        """The parameters that the author has filled, which the model must neither see nor set."""
        if isinstance(self._called, functools.partial):  # Made anew, since `update_wrapper` hides what it fills.
            self.fixed = set(self._called.keywords)
            self._called = functools.partial(inner, *self._called.args, **self._called.keywords)
        self._parameters = [p for p in inspect.signature(self._called).parameters.values() if p.name not in self.fixed]
        self.unbound = isinstance(function, classmethod) or self._is_method(function)

    def parameters(self) -> list[Parameter]:
        """With their annotations evaluated. Those of `self` and the result are not: they may name what is undefined."""
        parameters = self._parameters[self.unbound :]
        written = SimpleNamespace(__annotations__={p.name: p.annotation for p in parameters})
        names = getattr(self._code, "__globals__", None) or vars(sys.modules[self._code.__module__])
        types = get_type_hints(written, names, include_extras=True)
        return [p.replace(annotation=types[p.name]) for p in parameters]

    def _is_method(self, function: Any) -> bool:
        if not self._parameters or inspect.ismethod(function) or _is_marked(function):
            return False
        first, scope = self._parameters[0], getattr(function, "__qualname__", "").rpartition(".")[0]
        in_class = bool(scope) and not scope.endswith("<locals>")
        return in_class and (first.name == "self" or (first.name == "cls" and first.annotation is first.empty))


def _doc_of_object(called: Any) -> str:
    """That of its class, then that of `__call__`. The one that a dataclass makes up shows defaults, so is left out."""
    kind = type(called)
    docs = [doc for doc in (kind.__doc__, kind.__call__.__doc__) if doc and not doc.startswith(f"{kind.__name__}(")]
    return "\n\n".join(map(inspect.cleandoc, docs))


def _is_marked(function: object) -> bool:
    return isinstance(function, staticmethod | classmethod)
