"""The models of the catalogue, written with the public interface alone."""
