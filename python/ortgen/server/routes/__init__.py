"""One file a route. Each has `create_router`, which takes the service that answers it."""
