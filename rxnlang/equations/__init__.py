"""What the reactions and events imply, derived once for the solvers and for sympy."""
