"""Tasks, the files they are read from, and the environments they run in."""
