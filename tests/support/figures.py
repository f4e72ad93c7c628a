"""How the benchmarks print a figure."""

import statistics


def spread(values, unit, digits=2, scale=1):
    middle, least, most = (scale * pick(values) for pick in (statistics.median, min, max))
    return f"{middle:.{digits}f} {unit} ({least:.{digits}f} to {most:.{digits}f})"
