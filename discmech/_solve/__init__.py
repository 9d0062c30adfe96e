"""Newton's method on a block-sparse system of elements. Knows no mechanics."""
