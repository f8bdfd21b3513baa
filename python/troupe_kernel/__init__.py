"""The kernel driver, and in `api` the modules that the model sees."""
