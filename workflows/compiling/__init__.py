"""From a command's models and options to programs that fit the board."""
