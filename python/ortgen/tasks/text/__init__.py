"""Text generation: `Pipeline`, and the batcher that the server shares."""
