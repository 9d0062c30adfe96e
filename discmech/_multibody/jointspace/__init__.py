"""A mechanism in the coordinates of its joints: the recursive algorithms of Featherstone (2008)."""
