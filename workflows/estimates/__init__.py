"""NPU cycles and memory from a model's command streams alone, with no build and no data."""
