"""The system's QEMU as an engine. It is watched from outside, so the image is the one that ships."""
