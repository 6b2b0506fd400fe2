"""Follows tokens through a model's modules, to find the first one at which two calls part."""
