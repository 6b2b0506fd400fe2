"""Models of the transformers library. Only `folder` imports it, and only when a folder is scanned."""
