"""The sampling methods, each in the file of its textbook name, and the parts that they share."""
