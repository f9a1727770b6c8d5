"""The HTTP server: OpenAI's protocol, server-sent events and a chat page. Needs the extra `serve`."""
