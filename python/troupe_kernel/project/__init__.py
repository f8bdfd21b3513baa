"""How a kernel fits the project that it works in: its folder, variables, modules and packages."""
