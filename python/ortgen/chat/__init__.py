"""Conversations: from messages and tools to a prompt and a grammar, and from generated text to events."""
