"""Image files: decoding them, and the folders and label files that label them."""
