"""Exit statuses. Zero means done, whatever the score."""

CHECK_FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3
