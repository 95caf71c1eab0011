"""Label files in, named shapes out."""
