"""What any program needs: errors, atomic files, caches, devices and stored formats."""
