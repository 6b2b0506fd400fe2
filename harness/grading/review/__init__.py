"""Tells when marks may have been lost to the grader's environment, so that a person must look."""
