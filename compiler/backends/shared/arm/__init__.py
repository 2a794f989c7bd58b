"""What `arm_dsp` and `arm_fpu` share. Its templates are in templates/kernels/arm_dsp/."""
