"""Grades a whole class: a course platform's export in, grades and feedback out."""
