"""What is behind the `skills` module, and behind the skills that are Python packages."""
