"""Image files: decoding them, and the folders and tables that label them."""
