"""Numbers as people read them."""


def figure(value: float) -> str:
    """To four digits, and a large number in full."""
    is_whole = isinstance(value, int) or abs(value) >= 999.95
    return f"{value:,.0f}" if is_whole and abs(value) < 1e12 else f"{value:#.4g}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if (whole := round(seconds)) < 3600:
        return "{} min {} s".format(*divmod(whole, 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))
