"""Small tools that every layer uses: files, locks, devices, seeds, stored state and plug-ins."""
