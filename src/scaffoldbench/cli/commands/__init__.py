"""One module a command. Each defines `command`; a package is a group of commands."""
