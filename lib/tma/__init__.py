"""Tissue microarrays: their cores, the grid that these lie on, and the same cores in another scan."""
