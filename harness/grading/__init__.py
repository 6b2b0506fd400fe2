"""Grades submissions against an assignment: one, a whole class, or on Gradescope."""
