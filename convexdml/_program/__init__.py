"""A problem as numbers: its terms on a device, the reduction, the metric and the dual bound."""
