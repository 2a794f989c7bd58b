"""The built-in emulator: a board on unicorn, with its counts and checks."""
