"""Members that are computed on first use."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """``functools.cached_property`` without its lock, which in Python 3.11 all instances share."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute
        self.name = compute.__name__
        self.__doc__ = compute.__doc__

    def memory(self, instance: Any) -> dict[str, Any]:
        return instance.__dict__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        memory = self.memory(instance)
        if self.name not in memory:
            memory[self.name] = self.compute(instance)
        return memory[self.name]


class derived(lazy[Value]):
    """A lazy member of a fitted model. It lives in ``known``, where whoever has it at hand can put it first."""

    def memory(self, instance: Any) -> dict[str, Any]:
        return instance.known


class stored(derived[Value]):
    """A derived member that needs the training rows, and so is saved with the model."""


class Deferred(Sequence[Value]):
    """A tuple that is computed on first use, and then lets go of whatever that needed. It pickles as the tuple."""

    def __init__(self, compute: Callable[[], tuple[Value, ...]]) -> None:
        self._items: Any = compute

    def _known(self) -> tuple[Value, ...]:
        if callable(items := self._items):
            items = self._items = items()
        return items

    def __getitem__(self, at: Any) -> Any:
        return self._known()[at]

    def __len__(self) -> int:
        return len(self._known())

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._known(),)
