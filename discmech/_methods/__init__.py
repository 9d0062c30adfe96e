"""One file for each family of methods. A method turns a model into a scheme."""
