"""Compare, confirm and bisect: they measure through runner and decide through analysis."""
