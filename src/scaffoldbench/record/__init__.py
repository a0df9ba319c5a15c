"""What is stored: messages, usage, traces, trial results and the run folder."""
