"""From a program back to a .tflite file."""
