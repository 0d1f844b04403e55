"""Members that are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """``functools.cached_property`` without its lock, which in Python 3.11 all instances share."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute
        self.name = compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return instance.__dict__.setdefault(self.name, self.compute(instance))


class stored(lazy[Value]):
    """A lazy member that needs the training rows, and so is saved with the fit. Its name is in the format."""

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        if self.name not in instance._stored:
            instance._stored[self.name] = self.compute(instance)
        return instance._stored[self.name]
