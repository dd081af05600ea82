"""Convex distance and similarity metric learning."""
