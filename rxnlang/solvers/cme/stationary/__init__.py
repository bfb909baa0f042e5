"""The master equation at steady state."""
