"""`harness scan`: checks every attention layer of a whole model, with no binding."""
