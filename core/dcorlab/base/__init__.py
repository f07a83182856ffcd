"""What every layer may use: errors, progress bars, atomic writes and the home folder."""
