"""From labels to comparisons: which rows are similar, their neighbours, and sampled triplets."""
