"""Bodies, joints and forces, and their lowering to the form that a method asks for."""
