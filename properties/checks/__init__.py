"""Laws that more than one family obeys. They find their way about a case by its signature's axes."""
