"""`import`: making a run of outcome tables, log folders or trajectories from other tools."""
