"""Figures as people read them. An unknown is a dash."""

UNKNOWN = "-"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f} ms"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.{0 if abs(value) >= 100 or value == int(value) else 1}f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"
