"""Reads the options that have a syntax of their own on the command line. Each function raises ValueError."""

from collections.abc import Sequence


def settings(given: Sequence[str]) -> dict[str, str]:
    if bad := [setting for setting in given if "=" not in setting]:
        raise ValueError(f"{bad[0]!r} is not KEY=VALUE")
    return dict(setting.split("=", 1) for setting in given)


def two_numbers(given: str) -> tuple[float, float]:
    try:
        first, second = map(float, given.split(","))
    except ValueError:
        raise ValueError(f"{given!r} is not two numbers, such as -1,1") from None
    return first, second
