"""The one loop that runs any solver, and the scorers that judge its candidates."""
