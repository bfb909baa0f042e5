"""Expressions become straight-line programs, then tables or kernel source."""
