"""Says what is wrong without a mutant to match: which key, which parameter, and on which inputs."""
