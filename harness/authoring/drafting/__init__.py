"""`harness assignment new`: drafts an assignment folder from a solution."""
