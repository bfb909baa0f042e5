"""What `tau_leap` and `langevin` share: many firings in one step, where that pays.

A run is stepped by an exact method, which stops at checkpoints. There `leap.run_leaps` takes over
for as long as leaps cost less than the firings that they replace, and then hands the run back.
"""
