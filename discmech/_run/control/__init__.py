"""Sampling a controller: in Python, or as a part of the compiled step."""
