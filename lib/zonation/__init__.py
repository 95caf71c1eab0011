"""Lobuli and zones of the liver from its vessels, and signals measured in them."""
