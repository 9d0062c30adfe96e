"""Methods on the joint coordinates of a mechanism."""
