"""Tables: from a file to a DataFrame, and from a DataFrame to numbers."""
