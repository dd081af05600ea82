"""A term on all pairs of rows, such as LRSML's, taken a tile at a time."""
