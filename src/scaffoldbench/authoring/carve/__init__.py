"""`tasks carve`: making tasks by removing the bodies of functions that a project's tests pin down."""
