"""The command line's exit codes. Zero means that the command finished, whatever the score."""

CHECK_FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3
