"""Where a model's files come from: folders, the hub and the disk cache."""
