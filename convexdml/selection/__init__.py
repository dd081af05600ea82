"""Choosing on held-out data: folds, one search over candidates, and a verdict.

A task (labelled rows, pairs, triplets, or queries and documents) brings its folds and its
candidates. A fold scores a candidate on each of its held-out items, and `Search` does the rest.
"""
