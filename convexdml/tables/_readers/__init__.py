"""From a file of any format to its cells. No column is given a role here."""
