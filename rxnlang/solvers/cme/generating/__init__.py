"""The master equation of a first-order network, by its generating function."""
