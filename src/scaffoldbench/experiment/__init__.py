"""Reading an experiment's file, and turning it into a plan of arms and trials."""
