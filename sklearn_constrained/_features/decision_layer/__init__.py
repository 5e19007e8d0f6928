"""A small network after the scores, which learns to obey the user's functions.

1. A probe is the scores of a training row, moved up to half of the way to another row's,
   plus noise. Its target is its best valid output.
2. The layer is trained on the log loss. Its steps are set by the size of the fit, never by
   a clock, so a seeded fit repeats.
3. It is kept if it meets more targets than the network alone, on probes that it has not seen.
"""
