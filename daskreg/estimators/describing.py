"""A fitted model's facts, as text."""

from typing import Any

from sklearn.base import BaseEstimator


class Described(BaseEstimator):  # type: ignore[misc]
    """Once it is fitted, its `repr` adds what `describe` says."""

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        text: str = super().__repr__(N_CHAR_MAX)
        if not self.__sklearn_is_fitted__():
            return text
        return "\n".join([text, *(f"  {name:<17}{value}" for name, value in readable(self.describe()).items())])


def readable(facts: dict[str, Any]) -> dict[str, str]:
    def show(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}: {show(entry)}" for key, entry in value.items()) or "one value"
        if isinstance(value, list | tuple):
            return ", ".join(map(show, value))
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return {name.replace("_", " "): show(value) for name, value in facts.items()}
