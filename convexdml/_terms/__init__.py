"""The sums of losses of which an objective is made, as they are declared."""
