"""What is behind the `tools` module. Skills and MCP tools enter at `calls.run`."""
