"""One module for each command, which defines the function `command`. A subpackage is a command group."""
