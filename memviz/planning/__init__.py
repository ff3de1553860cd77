"""Static plans: a fixed offset for every block, between the pressure and what an allocator achieved."""
