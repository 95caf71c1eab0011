"""Masks from a cytokeratin re-stain, and what is measured inside and outside a mask."""
