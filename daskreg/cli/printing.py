"""What a command prints: its result, for people or as JSON, and messages in the command line's own words."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from daskreg.redaction import redact

_SETTING = re.compile(
    r"\b(missing|align|strategy|draws|time_column|date_format|decimal|encoding|na_values)="
    r"('[^']*'|\d+\b|\[(?:'[^'\\]*'|-?[\d.]+)?\])"
)
_NAME = re.compile(r"\b(with|[Gg]ive|[Ss]et|[Rr]aise) ([xy]_var|\w+_dim|input_rank|time_column|date_format|keys)\b")


def as_options(message: str) -> str:
    """`message` with the arguments that it advises, such as missing='drop', written as options."""

    def option(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    def setting(found: re.Match[str]) -> str:
        value = found[2].strip("[]").strip("'")
        return f"{option(found[1])} {shlex.quote(value)}"

    return _NAME.sub(lambda found: f"{found[1]} {option(found[2])}", _SETTING.sub(setting, message))


def report(facts: Mapping[str, Any], as_json: bool) -> None:
    from daskreg.estimators.describing import readable

    if as_json:
        # Through a round trip, so that NaN, which is not JSON, becomes null.
        print(redact(json.dumps(json.loads(json.dumps(facts, default=_plain), parse_constant=lambda _: None))))
        return
    rows = readable(dict(facts))
    width = max(map(len, rows)) + 2
    for (name, text), value in zip(rows.items(), facts.values(), strict=True):
        if isinstance(value, dict) and any(isinstance(entry, dict) for entry in value.values()):
            text = f"\n{'':{width}}".join(f"{part}: {entry}" for part, entry in readable(value).items())
        print(redact(f"{name:<{width}}{text}"))


def report_model(model: Any, more: Mapping[str, Any], as_json: bool) -> None:
    """What `model` says of itself, then `more`, and the diagnostics of its chains if it has any."""
    facts = {"model": type(model).__name__, **model.describe(), **more}
    summary = model.summary() if hasattr(model, "summary") else None
    if summary is not None and as_json:
        facts["summary"] = summary.to_dict("index")
    report(facts, as_json)
    if summary is not None and not as_json:
        print(f"\n{summary.to_string(float_format='{:.4g}'.format)}")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
