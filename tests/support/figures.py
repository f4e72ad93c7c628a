"""How the benchmarks print a figure."""

import statistics


def spread(values, digits=0, scale=1):
    """The median, and the least and greatest in brackets."""
    middle, least, most = (scale * pick(values) for pick in (statistics.median, min, max))
    return f"{middle:,.{digits}f} [{least:,.{digits}f}-{most:,.{digits}f}]"
