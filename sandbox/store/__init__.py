"""What is kept in the state folder: the registry database and spooled output."""
