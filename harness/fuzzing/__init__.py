"""Live search for faults in anyone's attention module."""
