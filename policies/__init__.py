"""What a sandbox is allowed to do. Nothing here starts anything."""
