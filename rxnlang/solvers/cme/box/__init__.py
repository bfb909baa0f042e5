"""The master equation on a fixed box of counts, for fits.

`transient` moves its states with the distribution. Here they stay as they are while parameters
change, so that the solution is smooth in them; it keeps its relative accuracy in the far tails; and
an adjoint gives its gradient. Both take their states, rates and events from `space`.
"""
