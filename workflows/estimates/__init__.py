"""NPU cycles and memory from a model's command streams alone. Only the CPU's layers, if any, need a build."""
