"""The checks, a topic to a file. Each finds its way about a case by the signature's axes."""
