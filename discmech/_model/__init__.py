"""Systems and problems, and their continuous equations of motion."""
