"""What every layer may use: errors, checks of arguments, files, memory, progress and workers."""
