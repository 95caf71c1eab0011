"""A run repeated over folds and over the values of settings, and the repeats gathered."""
