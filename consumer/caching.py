"""`cached_property` with no lock.

Before Python 3.12, that of functools has one lock for all instances, so a thread that fits a large
campaign would hold up those that work on others.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class cached_property(Generic[_T]):
    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type) -> _T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
