"""Numerical methods. They take arrays, and know nothing of models."""
