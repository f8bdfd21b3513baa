"""The tools of the user's MCP servers.

    await mcp.list_servers()
    await mcp.list_tools("tracker")
    await mcp.call_tool("tracker", "search", {"query": "crash"})

If a package named `mcp` is installed, such as the official SDK, it can be imported as usual.
"""

from troupe_kernel.modules import adopt_package as _adopt_package
from troupe_kernel.tooling.mcp import ToolError, call_tool, list_servers, list_tools

__all__ = ["ToolError", "call_tool", "list_servers", "list_tools"]

PRELOAD = ()


def __getattr__(name: str) -> object:
    is_import = name == "__path__" or not name.startswith("_")
    if is_import and _adopt_package("mcp", globals()) and name in globals():
        return globals()[name]
    raise AttributeError(f"module 'mcp' has no attribute {name!r}")
