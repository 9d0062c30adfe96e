"""The `discmech` command."""
