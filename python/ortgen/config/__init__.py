"""What a model's JSON files say."""
