"""The models of the catalogue."""

#: A model of this many bodies takes about a minute to build.
MOST_BODIES = 100_000
