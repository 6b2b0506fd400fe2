"""The code part of a grade: its checks, the causes of their failures, and the score."""
