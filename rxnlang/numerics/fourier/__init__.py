"""Probabilities of counts from their characteristic function, by the discrete Fourier transform."""
