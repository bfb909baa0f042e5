"""Fixed points of the rate equations."""
