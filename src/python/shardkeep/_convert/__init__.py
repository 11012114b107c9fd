"""Import and export of the formats that only PyTorch can read."""
