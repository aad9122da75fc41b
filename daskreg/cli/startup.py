"""Most of a short command's time goes on imports, and a quarter of that on one module that few commands use."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any

_UNUSED = "scipy.stats"


class _Placeholder(ModuleType):
    """Satisfies a bare `import`, and makes way for the real module if anything is asked of it."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def with_quick_start(command: Callable[..., None]) -> Callable[..., None]:
    """scikit-learn imports `scipy.stats` for one function, which SciPy would load on first use anyway."""

    @wraps(command)
    def run(**values: Any) -> None:
        sys.modules.setdefault(_UNUSED, placeholder := _Placeholder(_UNUSED))
        try:
            import_module("sklearn.base")
        finally:
            placeholder.withdraw()
        command(**values)

    return run
