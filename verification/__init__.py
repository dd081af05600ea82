"""Cross-checks of every solver. This folder is not installed."""
