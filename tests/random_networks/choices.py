"""Seeds, and the random choices that models are made from."""

import math
import os
import random

import pytest


def seeds(quick):
    """Runs a test on its first few seeds, or on the range in RXNLANG_NETWORK_SEEDS, as 100..300."""
    first, end = map(int, os.environ.get("RXNLANG_NETWORK_SEEDS", f"0..{quick}").split(".."))
    return pytest.mark.parametrize("seed", range(first, end))


class Choices(random.Random):
    def maybe(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def number(self, low=0.3, high=2.0):
        """Even in its logarithm, and with three digits, so that its text is its value."""
        return float(f"{math.exp(self.uniform(math.log(low), math.log(high))):.3g}")
