"""Expression trees, and what can be known of them without a model."""
