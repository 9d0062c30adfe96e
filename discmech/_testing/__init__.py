"""Property tests for users: random models, and assertions about methods."""
