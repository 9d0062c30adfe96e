"""Trace NumPy functions, differentiate them, and emit and own machine code. Knows no mechanics."""
