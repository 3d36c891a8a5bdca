"""What the runtime knows of each table entry, and how a call's arguments are made ready."""
