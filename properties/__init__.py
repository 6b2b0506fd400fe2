"""What must hold of an implementation, and the inputs on which it is tried."""
