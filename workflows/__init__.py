"""The commands' work, which joins the compiler and the simulator."""
