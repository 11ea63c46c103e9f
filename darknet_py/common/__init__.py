"""What every part uses: errors, files, limits, progress and geometry."""
