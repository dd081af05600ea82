"""How fast the solvers are, and how much memory they take."""
