"""What a vision-language checkpoint has besides its text model: the tower, and the graph that embeds tokens."""
