"""The machines that run sandboxes and call models: this one, or Dask workers."""
