"""The typed graph, its verifier and its printer."""
