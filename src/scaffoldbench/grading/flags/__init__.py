"""Reading a patch and a trace for signs of gaming the tests. No model is used, and no verdict changes."""
