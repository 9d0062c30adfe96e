"""The models of the catalogue."""
