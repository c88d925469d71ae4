"""Detection, statistics, speedups and the gate: pure functions over arrays and frames."""
