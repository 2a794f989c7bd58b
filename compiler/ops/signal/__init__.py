"""TensorFlow Lite Micro's signal operators, of which audio front ends are made. None of them uses quantisation."""
