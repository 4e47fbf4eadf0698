"""The host's end of a guest's stream: frames, channels and flow control."""
