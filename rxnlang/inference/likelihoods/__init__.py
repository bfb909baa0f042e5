"""Each likelihood is a file or package here, and offers an `inference.objective.Objective`."""
