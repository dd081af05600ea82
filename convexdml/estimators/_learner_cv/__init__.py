"""The model search of `MetricLearnerCV`: its folds, its candidates and the choice among them."""
