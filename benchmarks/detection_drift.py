"""How far a drift of 0.5% a night, in a series with 1% noise, has gone on the night that it is raised."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from histories import alerts, noisy

TRIALS = 300
NIGHTS = 22


def raised_at(steady: int, seed: int) -> float:
    """For a series that is alone, and so gets no help from others."""
    drift = 1.005 ** np.maximum(0, np.arange(steady + NIGHTS) - steady)
    nights = [night for kind, _, _, night in alerts(noisy(len(drift), seed=seed) * drift) if kind != "improvement"]
    return next((drift[night] - 1 for night in nights if night > steady), np.inf)


if __name__ == "__main__":
    for steady in (0, 30):
        sizes = np.array([raised_at(steady, seed) for seed in range(TRIALS)])
        print(
            f"After {steady} steady nights: {np.sum(sizes < 0.1)} of {TRIALS} raised before 10%; "
            f"median {np.median(sizes):.1%}, worst {sizes.max():.1%}"
        )
