"""Running and grading one trial."""
