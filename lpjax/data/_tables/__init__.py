"""Tables of text: reading them, and making data sets of them."""
