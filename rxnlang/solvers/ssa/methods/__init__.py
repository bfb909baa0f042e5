"""The sampling methods."""
