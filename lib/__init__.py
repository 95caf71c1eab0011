"""What the six scripts share. Coordinates are level-0 pixels, x then y, unless a name says otherwise."""
