"""The one rule by which a solver gives up on a job that it would never finish.

Each doubling of the work gains some of the model's time. At a steady pace the gains double too,
under exponential growth they stay equal, and towards a blow-up they shrink. The ratio of the last
two gains is carried forward to the limit on work, and the job is hopeless if that keeps falling
short.
"""

import math

import numpy as np

# Marks this close together make a straight line between them good enough.
_MARK_SPACING = 2 ** (1 / 8)
# Gains that grow faster than this show a rush that is wearing off, whose end cannot be foreseen.
_SPEEDING_UP = 2.006
# A steady pace wobbles by this much, so a lesser speeding up only puts off the verdict.
_WOBBLE = 2.1
# A single rise in pace looks like a blow-up for as long as it lies within the last two doublings.
_TO_BE_SURE = 4 * _MARK_SPACING**3


class Budget:
    """The work of one job, in any unit that is counted and not timed, so that a refusal repeats.

    A job may do `limit` in all. It is not judged before it has done `trial`, which should be a few
    seconds' worth: growth that levels off sooner is never mistaken for an explosion.
    """

    def __init__(self, limit: float, trial: float, start: float = 0.0) -> None:
        self.limit = limit
        self._work, self._times = [0.0], [start]
        self._last_hope = trial / _TO_BE_SURE

    def is_hopeless(self, work: float, time: float, end: float) -> bool:
        """Note that `work` in all has reached `time`. Call this at least every few doublings."""
        if work > self.limit:
            return True
        if work <= _MARK_SPACING * self._work[-1] or self.limit == math.inf:
            return False
        self._work.append(work)
        self._times.append(time)
        quarter, half = np.interp([work / 4, work / 2], self._work, self._times).tolist()
        earlier, gain = half - quarter, time - half
        if gain > 0 and _SPEEDING_UP * earlier < gain <= _WOBBLE * earlier:
            return False
        if work > self._last_hope and self._reach(earlier, gain) >= end:
            self._last_hope = work
        return work > _TO_BE_SURE * self._last_hope

    def _reach(self, earlier: float, gain: float) -> float:
        """The time at which the limit would be used up, given the last two gains."""
        work, time = self._work[-1], self._times[-1]
        if gain <= 0:
            return time
        if gain > _SPEEDING_UP * earlier:
            return math.inf
        ratio, doublings = gain / earlier, math.log2(self.limit / work)
        if math.isclose(ratio, 1):
            return time + gain * doublings
        return time + gain * ratio * (ratio**doublings - 1) / (ratio - 1)
