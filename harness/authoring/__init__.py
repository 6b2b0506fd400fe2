"""What an instructor does before anyone is graded: draft an assignment, and check it."""
