"""One file for each framework that code under test may be written in."""
