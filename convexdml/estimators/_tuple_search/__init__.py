"""Choosing a weight and a scaling on held-out pairs or triplets."""
