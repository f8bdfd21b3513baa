"""A seeded run of three nodes under work and faults, judged from outside. See docs/soak.md."""
