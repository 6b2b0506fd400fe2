"""Makes starter code of a solution. It is built up from what may be shown, and never cut down."""
