"""The likelihoods that a fit can maximise."""
