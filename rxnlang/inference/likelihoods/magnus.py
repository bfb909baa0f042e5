"""A step through rates that vary smoothly, as two halves with constant rates.

This is the commutator-free Magnus method of order 4 (Blanes and Moan, Appl. Numer. Math. 56:1519,
2006). The halves hold the mean of the rates at the two NODES, minus and plus LEAN of their rise.
"""

import math

LEAN = 1 / math.sqrt(3)
# As shares of the step.
NODES = (1 - LEAN) / 2, (1 + LEAN) / 2
