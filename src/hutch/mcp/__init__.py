"""The MCP server: the tools of `hutch.tools`, over stdio or HTTP."""
