"""The built-in allocator models, and the checked adapter for a user's own."""
