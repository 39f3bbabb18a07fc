"""What any package may use: errors, files, options, units and progress."""
