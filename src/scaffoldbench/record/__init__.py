"""What is stored: messages, usage, trace events, trial results and the run folder."""
