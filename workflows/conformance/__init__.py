"""The conformance kit: random graphs for a backend's patterns."""
