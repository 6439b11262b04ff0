"""Figures as people read them. An unknown is a dash."""

UNKNOWN = "-"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    if seconds >= 0.01:
        return f"{seconds * 1e3:.1f} ms"
    return f"{seconds * 1e3:.2f} ms"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.1f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"
