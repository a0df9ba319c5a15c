"""The model API that an outside agent calls, in three protocols."""
