"""What every layer uses: settings, results, the event loop, and the two wire protocols."""
