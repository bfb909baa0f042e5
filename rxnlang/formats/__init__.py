"""Model files in other formats, and writing files safely."""
