"""What solvers return, and how it is drawn."""
