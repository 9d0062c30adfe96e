"""Forward and reverse differentiation of programs."""
