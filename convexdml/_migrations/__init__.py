"""How what earlier versions stored becomes the present form. Nothing else knows of them."""
