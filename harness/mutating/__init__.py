"""Tools for mutants: listing them, writing them, generating them, and seeing which checks kill them."""
