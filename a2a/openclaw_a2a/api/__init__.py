"""HTTP: discovery, JSON-RPC, HTTP+JSON and SSE."""
