"""The loaded model, which the API and the tasks both wrap."""
