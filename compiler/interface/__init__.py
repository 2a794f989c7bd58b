"""What the backends and the memory planner agree on."""
