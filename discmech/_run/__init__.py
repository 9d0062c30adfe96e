"""The one driver, and the trajectory that it returns."""
