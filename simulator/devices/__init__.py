"""The core's and the boards' peripherals, as register models."""
