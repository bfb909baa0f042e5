"""What happens to a run apart from plain firings, whichever method fires those."""
