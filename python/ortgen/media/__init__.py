"""Audio, from files to a model's features."""
