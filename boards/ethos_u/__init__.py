"""The Ethos-U55 and U65 as data and pure functions, shared by the compiler backend and the simulator."""
