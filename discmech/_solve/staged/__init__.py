"""Newton's method for equations that have the same form at each stage of a step, with kernels for one stage only."""
