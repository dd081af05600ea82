"""How well the learned metrics do on held-out rows, beside plain metrics and peers."""
