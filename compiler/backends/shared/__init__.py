"""What several CPU backends use to choose and describe their kernels. None of it is a backend."""
